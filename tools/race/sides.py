"""What a racer's process runs. It imports only its own side."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch

from tools.memory import peak_megabytes
from tools.race.referee import Referee


class Result(NamedTuple):
    seconds: float  # infinite if the target was never reached
    steps: int
    final: float
    megabytes: float


def side(name: str) -> Any:
    torch.set_num_threads(1)
    return import_module(f"tools.race.{name}")


def race(name: str, lesson: str, task: str, target: float, seed: int) -> Result:
    referee = Referee(task, target)
    final = side(name).race(lesson, referee, seed)
    seconds = referee.seconds if referee.score >= target else np.inf
    return Result(seconds, referee.steps, final, peak_megabytes())


def rate(name: str, *comparison: Any) -> float:
    return side(name).rate(*comparison)
