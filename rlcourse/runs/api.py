"""Starting, training, resuming and loading runs."""

import sys
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

from rlcourse._util.devices import find
from rlcourse.demos.sources import DemoSource
from rlcourse.envs.tasks import EnvSource, bare_id
from rlcourse.errors import TrainingStopped, UsageError
from rlcourse.figures.progress import watcher
from rlcourse.runs import storage
from rlcourse.runs.catalog import LessonSource, default_task, find_lesson, is_lesson
from rlcourse.runs.identity import FREE_TO_CHANGE, refuse_another_run
from rlcourse.runs.interrupts import deferred_interrupt
from rlcourse.runs.lesson import Lesson
from rlcourse.runs.run import COUNT, SEED, Run
from rlcourse.runs.tensorboard import Board

Folder = str | PathLike[str]


def start(
    lesson: LessonSource,
    env: EnvSource | None = None,
    *,
    seed: int = 0,
    out: Folder | None = None,
    demos: DemoSource | None = None,
    resume: bool | None = None,
    tensorboard: bool | None = None,
    **settings: Any,
) -> Run:
    """A run that has learned nothing yet. `settings` are fields of the lesson's Config.

    With `resume`, it is the run in `out` instead, if the same call has begun one there.
    """
    found = find_lesson(lesson)
    env = default_task(found.Config) if env is None else env
    given: dict[str, Any] = {"demos": demos, "resume": resume, "tensorboard": tensorboard}
    for name in given.keys() & found.Config.settings().keys():  # a learner's own settings
        settings |= {} if given[name] is None else {name: given[name]}
        given[name] = None
    demos, resume, tensorboard = given.values()
    if out is None and (resume or tensorboard):
        raise UsageError(f"{'resume' if resume else 'tensorboard'} needs a folder. Name it: out.")
    if demos is not None:
        settings = {**found.Config.with_own_demos, **settings}
    config = found.Config.for_task(env if isinstance(env, str) else None, **settings)
    config.warn_if_idle(settings)
    if resume and out is not None and storage.has_begun(folder := Path(out).expanduser()):
        refuse_another_run(folder, env, SEED.parse("seed", seed), config, settings)
        run = _open(folder, storage.read(folder), found, env, settings.get("device"))
        run.configure(**{name: v for name, v in settings.items() if name in FREE_TO_CHANGE})
        run.demos = demos
        return with_tensorboard(run) if tensorboard else run
    run = Run(found, env, seed, config, demos=demos)
    run.board = Board() if tensorboard else None
    if out is not None:
        run.save(out)
    return run


def with_tensorboard(run: Run) -> Run:
    """Write a loaded run's metrics so far as TensorBoard events, and all that follow."""
    run.board = Board()
    run.save()
    return run


def train(
    lesson: LessonSource,
    env: EnvSource | None = None,
    *,
    seed: int = 0,
    out: Folder | None = None,
    demos: DemoSource | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """`start` a run, with any of its other arguments, and `resume` it to the end."""
    run = start(lesson, env, seed=seed, out=out, demos=demos, **settings)
    return resume(run, progress=progress)


def resume(
    run: Run | Folder, *, until: int | None = None, progress: bool = True, **settings: Any
) -> Run:
    """Train a run, or the one saved in a folder, up to step `until` (default: `total_steps`).

    `settings` go to `run.configure` first.
    `progress` shows a live figure in a notebook and a bar elsewhere. An interrupt does not raise:
    the run comes back as it stands, with `interrupted` set.
    """
    run = run if isinstance(run, Run) else load(run, device=settings.pop("device", None))
    run.configure(**settings)
    goal = run.config.total_steps if until is None else COUNT.parse("until", until)
    run.interrupted = False
    try:
        with (
            deferred_interrupt() as asked,
            watcher(run, goal, progress) as refresh,
            closing(run.until(goal)) as updates,
        ):
            for _ in updates:
                refresh()
                if asked.is_set():
                    raise KeyboardInterrupt
    except TrainingStopped as error:
        error.run = run  # `run = train(...)` never gets to assign it
        raise
    except KeyboardInterrupt:
        run.interrupted = True
        kept = f"saved in {run.folder}" if run.folder else "kept"
        print(f"Interrupted at step {run.step:,}. The agent is {kept}.", file=sys.stderr)
    return run


def finished(run: Run, until: int | None = None) -> Run:
    """`resume` for a run among many: it shows nothing, and an interrupt goes on to the caller."""
    if resume(run, until=until, progress=False).interrupted:
        raise KeyboardInterrupt
    return run


def load(
    folder: Folder,
    *,
    env: EnvSource | None = None,
    lesson: LessonSource | None = None,
    device: str | None = None,
) -> Run:
    """The run saved in `folder`, ready to act, be evaluated or train on.

    Code is never saved. Pass `env` if the task was a callable or needs a module imported, and
    `lesson` to go on with your own (Config, Agent, train) instead of the course's. The default
    `device` is the saved one, or auto if this machine lacks that.
    """
    path = Path(folder).expanduser()
    saved = storage.read(path)
    if lesson is None and not is_lesson(saved.lesson):
        raise UsageError(
            f"{path} was trained with {saved.lesson!r}, which is not one of the course's lessons. "
            "Pass its code: lesson=(Config, Agent, train)."
        )
    if isinstance(env, str) and saved.env and bare_id(env) != bare_id(saved.env):
        raise UsageError(
            f"This run learned {saved.env}, not {env}. To try its agent on another task, call "
            "run.act in your own loop."
        )
    found = find_lesson(saved.lesson if lesson is None else lesson)
    return _open(path, saved, found, _saved_task(saved) if env is None else env, device)


def _open(
    path: Path, saved: storage.Saved, lesson: Lesson, env: EnvSource, device: str | None
) -> Run:
    # A cluster is sent code and trusted with its answers, so a file does not get to choose one.
    settings = {name: value for name, value in saved.settings.items() if name != "ray_address"}
    config = lesson.Config.for_task(None, **settings)
    if device is None:
        device = config.device if config.device == "auto" or find(config.device) else "auto"
    run = Run(lesson, env, saved.seed, config.changed(device=device), saved)
    run.folder = path.resolve()
    return run


def _saved_task(saved: storage.Saved) -> str:
    if saved.env is None:
        raise UsageError(
            "This run's task was made by a function, and code is not saved. Pass it again: "
            "rlcourse.load(folder, env=make_env)."
        )
    module = saved.env.rpartition(":")[0]
    if module and module not in sys.modules:
        raise UsageError(
            f"This run's task needs the module {module!r}, and a saved file may not choose code to "
            f"run. If you trust it, name the task: --env {saved.env}, or env={saved.env!r}."
        )
    return saved.env
