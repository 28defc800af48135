"""Comparing settings over several seeds."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rlcourse.envs.tasks import EnvSource
from rlcourse.errors import UsageError, WorkerError
from rlcourse.runs.api import Folder, finished, start
from rlcourse.runs.catalog import LessonSource
from rlcourse.runs.history import History
from rlcourse.sweeps.driver import sweep
from rlcourse.sweeps.runner import over_seeds
from rlcourse.sweeps.statistics import Outcome
from rlcourse.sweeps.trials import folder_name


def compare(
    lesson: LessonSource,
    env: EnvSource,
    variants: Mapping[str, Mapping[str, Any]],
    *,
    seeds: Iterable[int] = range(5),
    out: Folder | None = None,
    **shared: Any,
) -> dict[str, Outcome]:
    """Train each variant (a label and its settings) on each seed, printing a line per variant.

    A score is the greedy mean of 20 episodes at the end of the run. With `out`, each variant is a
    sweep in a folder below it, so the same call again reuses what is finished.
    """
    seeds = list(seeds)
    if not seeds or not variants:
        raise UsageError("compare needs at least one variant and one seed.")
    for settings in variants.values():  # refuse a mistake in the last before training the first
        start(lesson, env, **{**shared, **settings}).close()
    if out is not None and len({folder_name(label).lower() for label in variants}) < len(variants):
        raise UsageError("Two labels would share a folder. Let them differ in a letter or digit.")
    outcomes = {}
    for label, settings in variants.items():
        settings = {**shared, **settings}
        if out is None:
            found = over_seeds(partial(_trained, lesson, env, settings), seeds)
        else:
            found = _kept(lesson, env, settings, seeds, Path(out, folder_name(label) or "_"))
        outcomes[label] = outcome = Outcome(*map(list, zip(*found, strict=True)))
        scores = " ".join(f"{score:7.4g}" for score in np.round(outcome.scores, 2))
        print(f"{label:<{max(map(len, variants))}}  final scores: {scores}")
    return outcomes


def _trained(
    lesson: LessonSource, env: EnvSource, settings: dict[str, Any], seed: int
) -> tuple[History, float]:
    with closing(finished(start(lesson, env, seed=seed, **settings))) as run:
        return run.history, run.evaluate().mean


def _kept(
    lesson: LessonSource, env: EnvSource, settings: dict[str, Any], seeds: list[int], out: Path
) -> list[tuple[History, float]]:
    result = sweep(lesson, env, out=out, seeds=seeds, on="inline", progress=False, **settings)
    if result.failures:
        raise WorkerError(next(iter(result.failures.values())))
    (outcome,) = result.outcomes().values()
    return list(zip(outcome.histories, outcome.scores, strict=True))
