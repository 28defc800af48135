"""The Python that repeats a run, or loads it."""

import sys
from collections.abc import Mapping
from itertools import groupby
from os import fspath
from typing import Any

from rlcourse.bases import chosen_base
from rlcourse.envs.tasks import id_of
from rlcourse.games import Game
from rlcourse.runs.catalog import find_lesson, is_lesson
from rlcourse.runs.run import Run
from rlcourse.text import TextTask
from rlcourse.text.pairs import PairsTask


def lesson_code(run: Run) -> str:
    """The run's own lesson, as an argument of `train`."""
    name = run.config.lesson
    if is_lesson(name) and find_lesson(name) == run.origin.lesson:
        return repr(name)
    held = vars(sys.modules["__main__"])  # a notebook has several versions, by their names
    names = []
    for part, usual in zip(run.origin.lesson, ("Config", "Agent", "train"), strict=True):
        own = getattr(part, "__name__", usual)
        names.append(own if held.get(own) is part else usual)
    return f"({', '.join(names)})"


def recipe(run: Run, lesson: str, *, as_far_as_trained: bool, name: str = "run") -> str:
    """Python that gives the same weights as `run`. `lesson` is its first argument, as code."""
    arguments = ", ".join([lesson, *_arguments(run)])
    steps: Any = run.history.metrics["step"] if run.history.metrics.rows else []
    beyond = len(steps) > 1 and steps[-2] >= run.config.total_steps
    exact = as_far_as_trained and (beyond or run.step < run.config.total_steps)
    lines = [f"# {caveat}" for caveat in _caveats(run)]
    if not run.changes and not exact:
        return "\n".join([*lines, f"{name} = rlcourse.train({arguments})"])
    lines.append(f"{name} = rlcourse.start({arguments})")
    for step, changes in groupby(run.changes, lambda change: change["step"]):
        lines += [f"rlcourse.resume({name}, until={step})"] * (step > 0)
        lines += [f"{name}.configure({', '.join(_keywords(one))})" for one in _net(list(changes))]
    if not exact:
        lines.append(f"rlcourse.resume({name})")
    elif run.step:
        lines.append(f"rlcourse.resume({name}, until={run.step})")
    return "\n".join(lines)


def loading(run: Run, folder: str) -> str:
    """Python that opens the copy of `run` in `folder`."""
    env = [f"env={_env_code(run)}"] * (not id_of(run.env))
    lesson = [f"lesson={lesson_code(run)}"] * lesson_code(run).startswith("(")
    return f"rlcourse.load({', '.join([repr(folder), *env, *lesson])})"


def _arguments(run: Run) -> list[str]:
    task, base = id_of(run.env), chosen_base(run.config)
    kind = type(run.config)
    preset = vars(kind.for_task(task, **base)) | chosen_base(kind.for_task(task))
    demos = []
    if run.demos is not None:
        preset = preset | dict(kind.with_own_demos)
        demos = [
            "demos=demos" if isinstance(run.demos, Mapping) else f"demos={fspath(run.demos)!r}"
        ]
    own = {name: value for name, value in run.first_settings.items() if value != preset[name]}
    own = {name: value for name, value in own.items() if name not in run.config.idle_settings()}
    own = {"env_kwargs": run.env_kwargs, **own} if run.env_kwargs else own
    return [f"env={_env_code(run)}", f"seed={run.seed}", *demos, *_keywords(own)]


def _env_code(run: Run) -> str:
    if isinstance(run.env, PairsTask):
        return "None"  # the setting called pairs names them
    if name := id_of(run.env):
        return repr(name)
    if isinstance(run.env, TextTask | Game):
        return "task"
    return run.task if hasattr(run.env, "__name__") and run.task.isidentifier() else "make_env"


def _net(changes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The fewest calls of `configure` that do what `changes`, all made at one step, did."""
    before: dict[str, Any] = {}
    after: dict[str, Any] = {}
    for change in changes:
        before, after = change["from"] | before, after | change["to"]
    net = {name: value for name, value in after.items() if value != before[name]}
    # Any change starts the lesson's loop anew, even one that was taken back.
    return [net] if net else [changes[0]["to"], changes[0]["from"]]


def _caveats(run: Run) -> list[str]:
    configs = [run.config]
    for change in reversed(run.changes):
        configs.append(configs[-1].changed(**change["from"]))
    caveats = {
        "Worker processes race, so this gives a similar run, never the same one. "
        "With backend='inline' runs repeat.": any(one.holds_processes() for one in configs),
        "A GPU may round differently each time, so runs can drift apart.": run.device.type != "cpu",
        "make_env is your function that makes the task.": _env_code(run) == "make_env",
        "task is your TextTask or Game.": _env_code(run) == "task" and not callable(run.env),
        "demos holds your demonstrations.": isinstance(run.demos, Mapping),
        "If the run was loaded on the way, it began new episodes there.": run.folder is not None,
    }
    return [text for text, applies in caveats.items() if applies]


def _keywords(settings: dict[str, Any]) -> list[str]:
    return [f"{name}={value!r}" for name, value in settings.items()]
