"""Comparing settings over several seeds."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rlcourse.errors import UsageError, WorkerError
from rlcourse.runs.api import Folder, finished, start
from rlcourse.runs.catalog import LessonSource, find_lesson
from rlcourse.runs.history import History
from rlcourse.runs.kinds import Task
from rlcourse.sweeps.driver import sweep
from rlcourse.sweeps.seeds import over_seeds
from rlcourse.sweeps.statistics import Outcome
from rlcourse.sweeps.trials import folder_name


def compare(
    lesson: LessonSource,
    env: Task | None,
    variants: Mapping[str, Mapping[str, Any]],
    *,
    seeds: Iterable[int] = range(5),
    out: Folder | None = None,
    jobs: int | None = None,
    **shared: Any,
) -> dict[str, Outcome]:
    """Train each variant (a label and its settings) on each seed, printing a line per variant.

    A score is the greedy mean of 20 episodes at the end of the run. With `out`, each variant is a
    sweep in a folder below it, so the same call again reuses what is finished. `jobs` is as in
    `over_seeds`.
    """
    seeds = list(seeds)
    if not seeds or not variants:
        raise UsageError("compare needs at least one variant and one seed.")
    if jobs is not None and "jobs" in find_lesson(lesson).Config.settings():  # a learner's own
        shared, jobs = shared | {"jobs": jobs}, None
    settings = {label: {**shared, **own} for label, own in variants.items()}
    for one in settings.values():  # refuse a mistake in the last before training the first
        with closing(start(lesson, env, **one)) as blank:
            jobs = 0 if blank.config.holds_processes() else jobs  # its workers fill the cores
    if out is None:
        runs = {label: partial(_trained, lesson, env, one) for label, one in settings.items()}
        found = over_seeds(runs, seeds, jobs=jobs)
    else:
        folders = {label: folder_name(label) or "_" for label in variants}
        if len({name.lower() for name in folders.values()}) < len(variants):
            raise UsageError("Two labels would share a folder. Make a letter or digit differ.")
        found = {
            label: _kept(lesson, env, one, seeds, Path(out, folders[label]), jobs)
            for label, one in settings.items()
        }
    outcomes = {label: Outcome(*map(list, zip(*found[label], strict=True))) for label in variants}
    for label, outcome in outcomes.items():
        scores = " ".join(f"{score:7.4g}" for score in np.round(outcome.scores, 2))
        print(f"{label:<{max(map(len, variants))}}  final scores: {scores}")
    return outcomes


def _trained(
    lesson: LessonSource, env: Task | None, settings: dict[str, Any], seed: int
) -> tuple[History, float]:
    with closing(finished(start(lesson, env, seed=seed, **settings))) as run:
        return run.history, run.evaluate().mean


def _kept(
    lesson: LessonSource,
    env: Task | None,
    settings: dict[str, Any],
    seeds: list[int],
    out: Path,
    jobs: int | None,
) -> list[tuple[History, float]]:
    where: dict[str, Any] = {"on": "inline"} if jobs == 0 else {"jobs": jobs}
    result = sweep(lesson, env, out=out, seeds=seeds, **where, **settings)
    if result.failures:
        raise WorkerError(next(iter(result.failures.values())))
    (outcome,) = result.outcomes().values()
    return list(zip(outcome.histories, outcome.scores, strict=True))
