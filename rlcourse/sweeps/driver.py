"""Planning a sweep's trials, and having them run."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any

from rlcourse.config import Setting
from rlcourse.envs.tasks import EnvSource
from rlcourse.errors import UsageError
from rlcourse.figures.progress import in_notebook
from rlcourse.runs import storage
from rlcourse.runs.api import Folder, start
from rlcourse.runs.catalog import LessonSource, default_task, find_lesson
from rlcourse.runs.identity import refuse_another_run
from rlcourse.runs.lock import FolderLocks
from rlcourse.runs.run import COUNT, SEED
from rlcourse.sweeps.results import Sweep
from rlcourse.sweeps.runner import Failure, Runner
from rlcourse.sweeps.trials import Trial, folder_name

SEEDS = Setting(low=1, high=10_000, kind=int)


def sweep(
    lessons: LessonSource | Sequence[LessonSource],
    env: EnvSource | None = None,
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
    trials = list(_plan(_listed(lessons), env, root, _seeds(seeds), dict(vary or {}), shared))
    if len({trial.folder for trial in trials}) < len(trials):
        raise UsageError("A lesson, a seed or a value is listed twice. Give each once.")

    def say(text: str) -> None:
        if progress:
            print(text, file=sys.stdout if in_notebook() else sys.stderr, flush=True)

    with FolderLocks().holding(root), closing(runner):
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


def _plan(
    lessons: list[LessonSource],
    env: EnvSource | None,
    root: Path,
    seeds: list[int],
    vary: dict[str, Any],
    shared: dict[str, Any],
) -> Iterator[Trial]:
    """Every mistake that can be seen in advance is refused here, before anything is trained."""
    env = default_task(find_lesson(lessons[0]).Config) if env is None else env
    if clash := {"seed", "resume"} & {*vary, *shared}:
        raise UsageError(f"A sweep sets {clash.pop()} itself. To choose its seeds, give seeds.")
    for name, values in vary.items():
        vary[name] = [] if isinstance(values, Real | str) else list(values)
        if not vary[name] or name in shared:
            raise UsageError(f"To vary {name}, give it a list of values, and do not set it too.")
    for lesson, values in product(lessons, product(*vary.values())):
        find_lesson(lesson).Config.refuse_unknown(vary)
        arguments = shared | dict(zip(vary, values, strict=True))
        checked = {name: value for name, value in arguments.items() if name != "tensorboard"}
        with closing(start(lesson, env, **checked)) as blank:
            config = blank.config
        varied = {name: getattr(config, name) for name in vary}
        label = " ".join([config.lesson, *(f"{name}={value}" for name, value in varied.items())])
        varied = {"lesson": config.lesson} | varied
        for seed in seeds:
            folder = root / folder_name(label) / f"seed={seed}"
            if storage.saved_step(folder):
                refuse_another_run(folder, env, seed, config)
                _refuse_a_longer_run(folder, config.total_steps)
            yield Trial(label, varied, seed, folder, lesson, env, arguments, config)


def _refuse_a_longer_run(folder: Path, total_steps: int) -> None:
    """Its score would be reported for a budget that it did not have."""
    saved = storage.read_settings(folder)["settings"].get("total_steps", total_steps)
    if COUNT.parse("total_steps", saved) > total_steps:
        raise UsageError(
            f"{folder} holds a longer run, with total_steps={saved}. Choose another folder."
        )
