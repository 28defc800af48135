"""How the course's own solutions do over ten seeds. tools/benchmark.py writes the files here."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any


@dataclass(frozen=True)
class Band:
    """One lesson on one task, with default settings."""

    settings: dict[str, Any]
    seeds: list[int]
    scores: list[float]  # greedy mean of 20 episodes at the end of each run
    seconds: list[float]
    megabytes: list[float]
    steps: list[float]
    low: list[float]  # the lowest training return among the seeds, at each of `steps`
    high: list[float]


@cache
def reference_band(lesson: str, task: str) -> Band | None:
    for file in files(__name__).iterdir():
        if file.name == f"{lesson}.{task}.json":
            return Band(**json.loads(file.read_text(encoding="utf-8")))
    return None
