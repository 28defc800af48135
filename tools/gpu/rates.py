"""The runs that the report times, and the course's steps per second in them."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import rlcourse
from rlcourse.course import SPECS
from rlcourse.course.classroom.notebooks import code_cells
from tools.gpu.pendulums import Pendulums
from tools.outputs import LARGER_RUN
from tools.pages import ROOT

PENDULUMS = "4,096 Pendulums on the device"


class Row(NamedTuple):
    lesson: str
    task: str
    settings: dict[str, Any]
    target: str = ""  # what it should reach on a GPU

    @property
    def name(self) -> str:
        compiled = f", compiled (target: {self.target})" if self.target else ""
        return f"{self.lesson} {self.task}{compiled}"


def larger_runs() -> Iterator[Row]:
    """What the cells train that Run All passes over."""
    for lesson, spec in SPECS.items():
        for cell in code_cells(ROOT / "notebooks" / spec.notebook):
            if cell.startswith(LARGER_RUN):
                names = {x: mock.Mock() for x in ("rlcourse", "print", "lesson")}
                exec(cell.replace("False", "True", 1), names)
                (_, task), given = names["rlcourse"].train.call_args
                settings = {x: given[x] for x in given if x not in ("out", "resume")}
                yield Row(lesson, task, settings)


def widths(sizes: Sequence[int] = (64, 256, 512)) -> Iterator[Row]:
    """The presets with wider and wider layers, to find where a GPU begins to pay."""
    for lesson in ("ppo", "sac"):
        for units in sizes:
            yield Row(lesson, "Pendulum-v1", {"hidden_size": units})


def targets() -> Iterator[Row]:
    """What `compile=True` is meant to reach on an NVIDIA GPU."""
    (cheetah,) = (row for row in larger_runs() if row.lesson == "sac")
    settings = cheetah.settings | {"compile": True}
    yield cheetah._replace(settings=settings, target="4 times Stable-Baselines3")
    settings = {"compile": True, "rollout_steps": 32, "minibatch_size": 32_768, "epochs": 4}
    settings |= {"activation": "relu", "gamma": 0.97, "lam": 0.8, "entropy_weight": 0.0}
    yield Row("ppo", PENDULUMS, settings, "2,000,000")


def for_timing(row: Row) -> Row:
    """The same updates, after a short warm-up and with no end."""
    short = {"warmup_steps": 256} if "warmup_steps" in SPECS[row.lesson].quick else {}
    return row._replace(settings=row.settings | short | {"total_steps": 10**9})


@dataclass
class Stopwatch:
    """Told of every update. It starts once training has settled, and runs for `seconds`."""

    seconds: float
    warmup_steps: int = 0
    clock: Callable[[], float] = time.perf_counter
    rate: float = field(default=0.0, init=False)
    _first: float | None = field(default=None, init=False)
    _start: tuple[float, int] | None = field(default=None, init=False)

    def finished(self, steps: int, _policy: object = None) -> bool:
        now = self.clock()
        if steps <= self.warmup_steps:
            return False
        if self._first is None:
            self._first = now
        elif self._start is None:
            if now - self._first >= self.seconds / 2:  # kernels are loaded, and queues are used up
                self._start = now, steps
        elif now - self._start[0] >= self.seconds:
            self.rate = (steps - self._start[1]) / (now - self._start[0])
        return self.rate > 0


def ours(row: Row, device: str, seconds: float) -> tuple[float, dict[str, Any]]:
    """Environment steps per second, and all the settings of the run."""
    task = partial(Pendulums, 4096, device) if row.task == PENDULUMS else row.task
    with closing(rlcourse.start(row.lesson, task, device=device, **row.settings)) as run:
        watch = Stopwatch(seconds, getattr(run.config, "warmup_steps", 0))
        for progress in run:  # whose metrics have been read back, so the GPU has finished
            if watch.finished(progress.step):
                break
    return watch.rate, vars(run.config)
