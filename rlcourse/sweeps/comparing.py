"""Comparing settings over several seeds."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlcourse.envs.tasks import EnvSource
from rlcourse.errors import UsageError
from rlcourse.runs.api import finished, start
from rlcourse.runs.catalog import LessonSource
from rlcourse.runs.history import History
from rlcourse.sweeps.runner import over_seeds


@dataclass(frozen=True)
class Outcome:
    """One variant's runs: a history and a final score for each seed."""

    histories: list[History]
    scores: list[float]


def compare(
    lesson: LessonSource,
    env: EnvSource,
    variants: Mapping[str, Mapping[str, Any]],
    *,
    seeds: Iterable[int] = range(5),
    **shared: Any,
) -> dict[str, Outcome]:
    """Train each variant (a label and its settings) on each seed, printing a line per variant.

    A score is the greedy mean of 20 episodes at the end of the run.
    """
    seeds = list(seeds)
    if not seeds or not variants:
        raise UsageError("compare needs at least one variant and one seed.")
    for settings in variants.values():  # refuse a mistake in the last before training the first
        start(lesson, env, **{**shared, **settings}).close()
    outcomes = {}
    for label, settings in variants.items():
        found = over_seeds(partial(_trained, lesson, env, {**shared, **settings}), seeds)
        outcomes[label] = outcome = Outcome(*map(list, zip(*found, strict=True)))
        scores = " ".join(f"{score:7.4g}" for score in np.round(outcome.scores, 2))
        print(f"{label:<{max(map(len, variants))}}  final scores: {scores}")
    return outcomes


def _trained(
    lesson: LessonSource, env: EnvSource, settings: dict[str, Any], seed: int
) -> tuple[History, float]:
    with closing(finished(start(lesson, env, seed=seed, **settings))) as run:
        return run.history, run.evaluate().mean
