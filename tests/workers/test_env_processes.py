"""Environments that step in other processes: the same results, and no process left behind."""

import os
import signal
import subprocess
import sys
import time

import gymnasium
import psutil
import pytest

import rlcourse
from rlcourse import UsageError, WorkerError
from tests.tasks import Sabotaged, same_state
from tests.workers.test_workers import alive, wait_until, workers_of

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these tests send POSIX signals")
SMALL = {"num_envs": 3, "rollout_steps": 8, "hidden_size": 8, "progress": False}


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    assert not workers_of()


@pytest.mark.slow
def test_the_results_are_those_of_one_process(tmp_path):
    class Local(gymnasium.Wrapper):  # no other process can import it
        def __init__(self):
            super().__init__(gymnasium.make("Taxi-v4", max_episode_steps=9))

        def step(self, action):
            *result, info = self.env.step(action)
            return *result, info | {"success": self.unwrapped.s % 3 == 0, "unsendable": sys.stdin}

    settings = SMALL | {"total_steps": 120, "mask_actions": True}
    here = rlcourse.train("ppo", Local, **settings)
    there = rlcourse.train("ppo", Local, env_processes=2, out=tmp_path, **settings)
    assert not workers_of()
    assert same_state(here, there)
    assert here.history.episodes["return"].tolist() == there.history.episodes["return"].tolist()
    found = there.evaluate(greedy=False)
    assert found == here.evaluate(greedy=False)
    assert 0 < found.successes < 20

    loaded = rlcourse.load(tmp_path, env=Local)
    assert not workers_of()
    rlcourse.resume(loaded, total_steps=240, until=144, progress=False)
    paused = workers_of()
    rlcourse.resume(loaded, until=168, progress=False)
    assert len(paused) == 2 and workers_of() == paused
    loaded.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda *_: 1 / 0, r"raised an exception.*1 / 0.*ZeroDivisionError"),
        (lambda *_: time.sleep(999), "has not answered for 5 seconds.*env_timeout"),
        (lambda *_: os.kill(os.getpid(), signal.SIGKILL), r"\(process \d+\) was killed by signal"),
    ],
)
def test_a_failure_is_named_and_the_run_is_saved(spoil, words, tmp_path):
    def make(parent=os.getpid()):  # noqa: B008
        return Sabotaged(spoil, at=20 if os.getpid() != parent else -1)

    with pytest.raises(WorkerError, match=f"(?s)process 0, with copies 0 to 2, {words}"):
        rlcourse.train("ppo", make, env_processes=1, env_timeout=5, out=tmp_path, **SMALL)
    assert not workers_of()
    assert rlcourse.load(tmp_path, env=make).step == 48


class OnePerProcess(gymnasium.Wrapper):
    taken = False

    def __init__(self):
        assert not OnePerProcess.taken
        OnePerProcess.taken = True
        super().__init__(gymnasium.make("CartPole-v1"))

    def close(self):
        OnePerProcess.taken = False


@pytest.mark.slow
def test_a_simulator_that_allows_one_instance_gets_a_process_for_each():
    settings = SMALL | {"num_envs": 2, "env_processes": 2, "total_steps": 32, "eval_every": 16}
    assert rlcourse.train("ppo", OnePerProcess, **settings).history.evaluations.rows == 2


SCRIPT = """
import os, subprocess, sys, time, gymnasium, rlcourse

class Stuck(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 100:
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(999)"])
            print("stuck", flush=True)
            time.sleep(999)
        return self.env.step(action)

run = rlcourse.train(
    "ppo", lambda: Stuck(gymnasium.make("CartPole-v1")), num_envs=1, env_processes=1, progress=False
)
print("interrupted", run.interrupted, file=sys.stderr, flush=True)
time.sleep(999)
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_of_a_stuck_simulator_when_a_script_is_stopped(how, tmp_path):
    """The script has no __main__ guard, and its environment starts a program."""
    (tmp_path / "mine.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "mine.py"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        try:
            assert "stuck\n" in parent.stderr
            started = psutil.Process(parent.pid).children(recursive=True)
            parent.send_signal(how)
            if how == signal.SIGINT:  # the first waits for the update
                time.sleep(1)
                parent.send_signal(how)
                assert "interrupted True\n" in parent.stderr
            assert len(started) == 2
            wait_until(lambda: not any(map(alive, started)))
        finally:
            parent.kill()


@pytest.mark.parametrize(
    ("lesson", "env", "settings", "words"),
    [
        ("ppo", "CartPole-v1", {"num_envs": 1}, "is more than num_envs=1"),
        ("ppo", lambda: gymnasium.make_vec("CartPole-v1", 2), {}, "steps itself"),
        ("ppo", "CartPole-v1", {"num_envs": 4096, "env_processes": 4096}, "=4096 is too many"),
        ("ppo", "CartPole-v1", {"env_processes": 0, "env_timeout": 5}, "env_timeout does nothing"),
        ("impala", "CartPole-v1", {}, "env_processes does nothing"),
        ("alphazero", None, {}, "env_processes does nothing"),
    ],
)
def test_what_cannot_work_is_refused(lesson, env, settings, words):
    with pytest.raises(UsageError, match=words):
        rlcourse.start(lesson, env, **{"env_processes": 2} | settings)
