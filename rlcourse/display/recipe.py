"""The Python that repeats a run."""

from collections.abc import Mapping
from os import fspath
from typing import Any

from rlcourse.bases import chosen_base
from rlcourse.runs.run import Run


def recipe(run: Run, lesson: str, *, as_far_as_trained: bool) -> str:
    """Python that gives the same weights as `run`. `lesson` is its first argument, as code."""
    task, base = run.env if isinstance(run.env, str) else None, chosen_base(run.config)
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
    env = repr(run.env) if isinstance(run.env, str) else run.task
    env = env if isinstance(run.env, str) or env.isidentifier() else "make_env"
    arguments = ", ".join([lesson, f"env={env}", f"seed={run.seed}", *demos, *_keywords(own)])
    early = as_far_as_trained and run.step < run.config.total_steps
    if not run.changes and not early:
        return f"run = rlcourse.train({arguments})"
    lines = [f"run = rlcourse.start({arguments})"]
    at_step: dict[int, dict[str, Any]] = {}
    for change in run.changes:
        at_step.setdefault(change["step"], {}).update(change["to"])
    for step, settings in at_step.items():
        lines += [f"rlcourse.resume(run, until={step})"] * (step > 0)
        lines.append(f"run.configure({', '.join(_keywords(settings))})")
    if not early:
        lines.append("rlcourse.resume(run)")
    elif run.step:
        lines.append(f"rlcourse.resume(run, until={run.step})")
    return "\n".join(lines)


def _keywords(settings: dict[str, Any]) -> list[str]:
    return [f"{name}={value!r}" for name, value in settings.items()]
