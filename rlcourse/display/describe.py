"""Runs in words: what sets one apart from others, and the Python that repeats it."""

from collections.abc import Mapping, Sequence
from os import fspath
from typing import Any

from rlcourse.runs.run import Run


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _facts(run: Run) -> dict[str, str]:
    facts = {"lesson": run.config.lesson, "env": run.task, "seed": str(run.seed)}
    for name, first in run.first_settings.items():
        facts[name] = _short(first)
        if any(name in change["to"] for change in run.changes):
            facts[name] += f"→{_short(getattr(run.config, name))}"
    return facts


def labels(runs: Sequence[Run]) -> list[str]:
    """For each run, the settings in which the runs differ, or that changed while it trained."""
    facts = [_facts(run) for run in runs]
    if len({run.config.lesson for run in runs}) > 1:
        return [f"{one['lesson']}, seed={one['seed']}" for one in facts]
    return [
        ", ".join(
            f"{name}={value}"
            for name, value in one.items()
            if "→" in value or any(other.get(name) != value for other in facts)
        )
        or f"seed={one['seed']}"
        for one in facts
    ]


def recipe(run: Run, lesson: str, *, as_far_as_trained: bool) -> str:
    """Python that gives the same weights as `run`. `lesson` is its first argument, as code."""
    preset = vars(type(run.config).for_task(run.env if isinstance(run.env, str) else None))
    demos = []
    if run.demos is not None:
        preset = preset | {"demo_episodes": 0}
        demos = [
            "demos=demos" if isinstance(run.demos, Mapping) else f"demos={fspath(run.demos)!r}"
        ]
    own = {name: value for name, value in run.first_settings.items() if value != preset[name]}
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
