"""Planning a sweep's trials, and having them run."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any

from rlcourse.config import Setting
from rlcourse.display.progress import in_notebook
from rlcourse.errors import UsageError
from rlcourse.runs.api import Folder
from rlcourse.runs.kinds import Task
from rlcourse.runs.lock import FolderLocks
from rlcourse.runs.plan import Plan, ineffective_in_each
from rlcourse.runs.registry import LessonSource, find_lesson, is_lesson
from rlcourse.runs.run import SEED
from rlcourse.sweeps import same_code, tasks
from rlcourse.sweeps.executor import Executor, Failure, executor_for
from rlcourse.sweeps.results import Sweep
from rlcourse.sweeps.resuming import refuse_stale, saved_settings, variant_folder
from rlcourse.sweeps.trials import Score, Trial, variant_of
from rlcourse.workers.serialization import pack_with_env, unpack_with_env

_MANY = 200  # runs, whose number is stated even without `progress`
SEEDS = Setting(low=1, high=10_000, kind=int)
_Variant = tuple[tasks.Choice, dict[str, Any], Plan]  # with its lesson's name and varied values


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

    `vary` names hyperparameters, "env", "env_kwargs" (a list of dicts) or "env_kwargs.KEY".
    The same call again skips the finished runs, resumes the others and retries those that failed.
    """
    root = Path(out).expanduser().resolve()
    stream = sys.stdout if in_notebook() else sys.stderr

    def say(text: str) -> None:
        if progress:
            print(text, file=stream, flush=True)

    listed, seeds, grid = _listed(lessons), _seeds(seeds), _grid(vary or {}, shared)
    if (count := len(listed) * math.prod(map(len, grid.values())) * len(seeds)) >= _MANY:
        print(f"This sweep has {count:,} runs. Checking them first.", file=sys.stderr, flush=True)
    trials = list(_trials(_variants(listed, env, grid, shared), root, seeds))
    if len({trial.folder for trial in trials}) < len(trials):
        raise UsageError("A lesson, a seed or a value is listed twice. Give each once.")

    with executor_for(on, jobs, ray_address) as executor, FolderLocks().holding(root):
        outcomes: dict[Path, Score | str] = {
            trial.folder: score for trial in trials if (score := trial.score())
        }
        waiting = [trial for trial in trials if trial.folder not in outcomes]
        say(f"Runs to train: {len(waiting)}. Finished before: {len(outcomes)}.")
        if on != "inline" and waiting and (reason := _other_code(executor, waiting)):
            if on == "ray":
                raise UsageError(f"{reason} Put the change into a file, or use on='inline'.")
            print(f"Going on here, on one core: {reason}", file=stream)
            executor.close()
            executor = Executor("inline")
        envs = [trial.plan.origin.env for trial in waiting]
        for index, found in executor.outcomes([trial.finish for trial in waiting], envs):
            trial, outcome = waiting[index], found.text if isinstance(found, Failure) else found
            outcomes[trial.folder] = outcome
            say(f"[{len(outcomes)}/{len(trials)}] {Sweep.line(trial, outcome)}")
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


def _grid(vary: Mapping[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    if clash := {"seed", "resume"} & {*vary, *shared}:
        raise UsageError(f"A sweep sets {clash.pop()} itself. To choose its seeds, give seeds.")
    grid = {}
    for name, values in vary.items():
        several = isinstance(values, Iterable) and not isinstance(values, str)
        grid[name] = values if isinstance(values, Mapping) else list(values if several else ())
        if not grid[name] or (name in shared and not tasks.is_of_task(name)):
            raise UsageError(f"To vary {name}, give it a list of values, and do not set it too.")
    return grid


def _variants(
    lessons: list[LessonSource], env: Task | None, grid: dict[str, Any], shared: dict[str, Any]
) -> list[_Variant]:
    settings = {name: values for name, values in grid.items() if not tasks.is_of_task(name)}
    variants = [
        (task, varied, plan)
        for task in tasks.choices(env, shared.get("env_kwargs"), grid)
        for varied, plan in _plans(lessons, task, settings, shared | {"env_kwargs": task.kwargs})
    ]
    ineffective_in_each([plan for *_, plan in variants])
    return [(task, varied, replace(plan, overrides={})) for task, varied, plan in variants]


def _plans(
    lessons: list[LessonSource], task: tasks.Choice, grid: dict[str, Any], shared: dict[str, Any]
) -> list[tuple[dict[str, Any], Plan]]:
    """Each variant on one task: its lesson and varied values, and its plan."""
    env = task.env
    plans: list[tuple[dict[str, Any], Plan]] = []
    for name, lesson in zip(_names(lessons), lessons, strict=True):
        find_lesson(lesson).Config.refuse_unknown(grid)
        origin = None
        for values in product(*grid.values()):
            plan = Plan.of(lesson, env, **shared, **dict(zip(grid, values, strict=True)))
            if origin is None or origin.env != plan.origin.env:
                origin = plan.origin
            settings = {key: getattr(plan.config, key) for key in grid}
            plans.append(({"lesson": name} | task.varied | settings, replace(plan, origin=origin)))
        env = plans[0][1].origin.env if env is None else env  # the first lesson's environment
    return plans


def _names(lessons: list[LessonSource]) -> list[str]:
    """A lesson of the user's own is numbered if another has its name: ppo, ppo-own1."""
    found = [find_lesson(lesson) for lesson in lessons]
    names = [one.Config.lesson for one in found]
    own = [
        one
        for one, name in zip(found, names, strict=True)
        if not is_lesson(name) or one != find_lesson(name)
    ]
    return [
        f"{name}-own{own.index(one) + 1}" if one in own and names.count(name) > 1 else name
        for one, name in zip(found, names, strict=True)
    ]


def _trials(variants: list[_Variant], root: Path, seeds: list[int]) -> Iterator[Trial]:
    """Every mistake that can be seen in advance is refused here, before anything is trained."""
    for task, varied, plan in variants:
        home = variant_folder(task.folder(root), variant_of(varied), plan)
        kept = saved_settings(home, plan)
        plan = replace(plan, config=plan.config.changed(**kept))
        plan.origin.fingerprint()  # here, since a worker may not have the code's text
        trials = [Trial(varied, seed, home / f"seed={seed}", plan, kept) for seed in seeds]
        refuse_stale(home, plan, {trial.folder: trial.seed for trial in trials})
        yield from trials


def _other_code(executor: Executor, trials: list[Trial]) -> str:
    """Why the workers would not run the code that is here. It also starts them all."""
    plans = {(trial.varied["lesson"], trial.env_name): trial.plan for trial in trials}
    packed = [pack_with_env(plan, plan.origin.env) for plan in plans.values()]
    calls = [partial(_imported_by, packed)] * min(executor.jobs, len(trials))
    answers = [answer for _, answer in executor.outcomes(calls)]
    there = next((one for one in answers if not isinstance(one, Failure)), {})
    executor.watch(there)
    return same_code.difference(same_code.modules(), there)


def _imported_by(plans: list[bytes]) -> same_code.Modules:
    for plan in plans:
        unpack_with_env(plan).blank().close()
    return same_code.modules()
