import os
from contextlib import closing
from functools import partial

import pytest

from rlcourse import WorkerError
from rlcourse.sweeps import over_seeds
from rlcourse.sweeps.runner import Runner


def test_seeds_come_back_in_order_and_an_error_is_the_functions_own():
    assert over_seeds(lambda seed: seed * seed, [3, 1, 2]) == [9, 1, 4]
    with pytest.raises(ZeroDivisionError):
        over_seeds(lambda seed: 1 / seed, [1, 0])


def test_workers_last_from_one_call_to_the_next_until_one_fails():
    with closing(Runner("processes", 1)) as runner:
        (worker,) = runner.results([os.getpid])
        assert runner.results([partial(pow, 2, 3), os.getpid]) == [8, worker]
        with pytest.raises(WorkerError, match="ZeroDivisionError"):
            runner.results([lambda: 1 / 0, os.getpid])
        assert runner.results([os.getpid]) != [worker]


def test_a_fresh_runner_gives_each_call_a_process():
    assert len({os.getpid(), *Runner("processes", 1, fresh=True).results([os.getpid] * 2)}) == 3
