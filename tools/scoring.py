"""One benchmark run, as a worker makes it. It imports nothing that would inflate its memory."""

from pathlib import Path
from typing import Any, NamedTuple

import rlcourse
from rlcourse.runs.api import finished
from rlcourse.runs.history import History
from tools.memory import peak_megabytes

_RATES = {"FrozenLake-v1": 1000, "Sums-v0": 200, "ConnectFour-v0": 200}  # which need more episodes


class Scored(NamedTuple):
    history: History
    score: float
    megabytes: float


def scored(lesson: str, task: Any, seed: int, film: Path | None = None, **settings: Any) -> Scored:
    run = finished(rlcourse.start(lesson, task, seed=seed, **settings))
    # Each run gets its own starts, so that no one lucky or unlucky set colours all scores.
    episodes = _RATES.get(task, 20)
    found = run.evaluate(episodes, seed=episodes * seed)
    score = found.success_rate if task == "ConnectFour-v0" else found.mean  # the share of wins
    result = Scored(run.history, score, peak_megabytes())
    if film:
        from rlcourse.display import replay

        film.write_bytes(replay(run).gif)
    return result
