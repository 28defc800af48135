"""Planning a sweep's trials, and having them run."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any

from rlcourse.config import Setting
from rlcourse.envs.keywords import same_task
from rlcourse.errors import UsageError
from rlcourse.figures.progress import in_notebook
from rlcourse.runs.api import Folder, start
from rlcourse.runs.catalog import LessonSource, find_lesson
from rlcourse.runs.kinds import Task
from rlcourse.runs.lock import FolderLocks
from rlcourse.runs.run import SEED
from rlcourse.sweeps.crew import CREW
from rlcourse.sweeps.results import Sweep
from rlcourse.sweeps.reuse import refuse_stale, saved_settings
from rlcourse.sweeps.runner import Failure, Runner
from rlcourse.sweeps.trials import Trial, folder_name

_MANY = 200  # runs, whose number is stated even without `progress`
SEEDS = Setting(low=1, high=10_000, kind=int)


def sweep(
    lessons: LessonSource | Sequence[LessonSource],
    env: Task | None = None,
    *,
    out: Folder,
    seeds: int | Iterable[int] = 5,
    vary: Mapping[str, Iterable[Any]] | None = None,
    jobs: int | None = None,
    on: str = "processes",
    ray_address: str = "",
    progress: bool = True,
    **shared: Any,
) -> Sweep:
    """Train every lesson with every combination of the values in `vary`, on every seed.

    The same call again skips the finished runs, resumes the others and retries those that failed.
    """
    runner, root = Runner(on, jobs, ray_address=ray_address), Path(out).expanduser().resolve()

    def say(text: str) -> None:
        if progress:
            print(text, file=sys.stdout if in_notebook() else sys.stderr, flush=True)

    listed, seeds, grid = _listed(lessons), _seeds(seeds), _grid(vary or {}, shared)
    if (count := len(listed) * math.prod(map(len, grid.values())) * len(seeds)) >= _MANY:
        print(
            f"This sweep has {count:,} runs. Checking their settings.", file=sys.stderr, flush=True
        )
    trials = list(_plan(listed, env, root, seeds, grid, shared))
    if len({trial.folder for trial in trials}) < len(trials):
        raise UsageError("A lesson, a seed or a value is listed twice. Give each once.")

    workers = CREW.runner(jobs) if on == "processes" else closing(runner)
    with FolderLocks().holding(root), workers as runner:
        outcomes: dict[Path, float | str] = {
            trial.folder: score for trial in trials if (score := trial.score()) is not None
        }
        waiting = [trial for trial in trials if trial.folder not in outcomes]
        say(f"Runs to train: {len(waiting)}. Finished before: {len(outcomes)}.")
        for index, found in runner.outcomes([trial.finish for trial in waiting], trials[0].env):
            trial, outcome = waiting[index], found.text if isinstance(found, Failure) else found
            outcomes[trial.folder] = outcome
            say(f"[{len(outcomes)}/{len(trials)}] {Sweep.news(trial, outcome)}")
        result = Sweep(root, [(trial, outcomes[trial.folder]) for trial in trials])
        result.save()
    return result


def _listed(lessons: Any) -> list[LessonSource]:
    one = not isinstance(lessons, list | tuple) or (lessons and isinstance(lessons[0], type))
    if not one and not lessons:
        raise UsageError("A sweep needs at least one lesson.")
    return [lessons] if one else list(lessons)


def _seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, Real | str):
        return list(range(SEEDS.parse("seeds", seeds)))
    if not (listed := [SEED.parse("seed", seed) for seed in seeds]):
        raise UsageError("A sweep needs at least one seed.")
    return listed


def _grid(vary: Mapping[str, Any], shared: dict[str, Any]) -> dict[str, list[Any]]:
    if clash := {"seed", "resume"} & {*vary, *shared}:
        raise UsageError(f"A sweep sets {clash.pop()} itself. To choose its seeds, give seeds.")
    grid = {name: [] if isinstance(v, Real | str) else list(v) for name, v in vary.items()}
    for name, values in grid.items():
        if not values or name in shared:
            raise UsageError(f"To vary {name}, give it a list of values, and do not set it too.")
    return grid


def _plan(
    lessons: list[LessonSource],
    env: Task | None,
    root: Path,
    seeds: list[int],
    grid: dict[str, list[Any]],
    shared: dict[str, Any],
) -> Iterator[Trial]:
    """Every mistake that can be seen in advance is refused here, before anything is trained."""
    for lesson in lessons:
        origin = None
        find_lesson(lesson).Config.refuse_unknown(grid)
        for values in product(*grid.values()):
            arguments = shared | dict(zip(grid, values, strict=True))
            checked = {name: v for name, v in arguments.items() if name != "tensorboard"}
            with closing(start(lesson, env, **checked)) as blank:
                config = blank.config
            origin = origin if origin and same_task(origin.env, blank.env) else blank.origin
            varied = {name: getattr(config, name) for name in grid}
            label = " ".join(
                [config.lesson, *(f"{name}={value}" for name, value in varied.items())]
            )
            varied = {"lesson": config.lesson} | varied
            kept = saved_settings(root / folder_name(label), config, arguments)
            arguments |= kept
            config = config.changed(**kept)
            for seed in seeds:
                folder = root / folder_name(label) / f"seed={seed}"
                trial = Trial(
                    label, varied, seed, folder, lesson, blank.env, arguments, config, kept
                )
                refuse_stale(trial, origin, blank.envs)
                yield trial
        env = blank.env if env is None else env  # the later lessons get the first one's task
