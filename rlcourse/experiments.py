"""Comparing settings over several seeds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcourse.api import resume, start
from rlcourse.catalog import LessonSource
from rlcourse.envs.tasks import EnvSource
from rlcourse.errors import UsageError
from rlcourse.runs.history import History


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
        outcomes[label] = outcome = Outcome([], [])
        for seed in seeds:
            run = resume(start(lesson, env, seed=seed, **{**shared, **settings}), progress=False)
            if run.interrupted:
                raise KeyboardInterrupt
            outcome.histories.append(run.history)
            outcome.scores.append(run.evaluate().mean)
            run.close()
        scores = " ".join(f"{score:7.4g}" for score in np.round(outcome.scores, 2))
        print(f"{label:<{max(map(len, variants))}}  final scores: {scores}")
    return outcomes


def mean_interval(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean over the first axis, and the ends of its 95% bootstrap interval."""
    count = len(samples)
    draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, size=2000) / count
    low, high = np.percentile(draws @ samples, [2.5, 97.5], axis=0)
    return samples.mean(0), low, high


def curves(histories: list[History], name: str, points: int = 60) -> tuple[np.ndarray, np.ndarray]:
    """A metric of several runs on the steps where all have it: steps [P], values [runs, P]."""
    series = [history.curve(name, points) for history in histories]
    if not all(len(steps) for steps, _ in series):
        raise UsageError(f"A run has no values of {name!r}. Is the name right? Is it too short?")
    first, last = max(steps[0] for steps, _ in series), min(steps[-1] for steps, _ in series)
    grid = np.linspace(first, last, points)
    return grid, np.array([np.interp(grid, *one) for one in series])
