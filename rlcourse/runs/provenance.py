"""What made a saved run, and how a call differs from it."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from rlcourse._util.seeding import Purpose, derive_seed
from rlcourse._util.tables import printable
from rlcourse.config import BaseConfig
from rlcourse.demos import Demonstrations
from rlcourse.envs import Envs
from rlcourse.envs.spec import bare_id, id_of, split_kwargs
from rlcourse.errors import UsageError
from rlcourse.runs import fingerprints
from rlcourse.runs.fingerprints import Fingerprint
from rlcourse.runs.kinds import Task, kind_of
from rlcourse.runs.registry import Lesson
from rlcourse.runs.storage import Saved, first_settings

FREE_TO_CHANGE = ("total_steps", "device", "compile", "ray_address", "eval_every", "env_timeout")


@dataclass(frozen=True)
class Origin:
    """A lesson and an environment. Their fingerprints are taken once, when first asked for."""

    lesson: Lesson
    env: Task

    @cached_property
    def of_lesson(self) -> Fingerprint:
        return fingerprints.of_lesson(self.lesson)

    @cached_property
    def of_env(self) -> Fingerprint:
        return kind_of(self.lesson.Config).fingerprint(self.env)

    def fingerprint(self) -> dict[str, Fingerprint]:
        """Call it before the run opens its environments: a simulator may allow only one."""
        return {"lesson": self.of_lesson, "task": self.of_env}

    def changes(self, saved: dict[str, Any]) -> dict[str, str]:
        """How the "lesson" and the "env" differ from a saved `fingerprint`, if they do."""
        if "lesson" not in saved:  # the first release took none
            return {}
        found = {}
        if names := fingerprints.lesson_changes(saved["lesson"], self.of_lesson):
            found["lesson"] = f"the lesson's code has changed ({_some(names)})"
        if names := fingerprints.env_changes(saved["task"], self.of_env):
            found["env"] = f"the {kind_of(self.lesson.Config).noun} has changed ({_some(names)})"
        return found


def _some(names: list[str]) -> str:
    return printable(", ".join(names[:4])) + f" and {len(names) - 4} more" * (len(names) > 4)


def demos_changes(saved: Saved, config: BaseConfig, envs: Envs, demos: Any) -> list[str]:
    """How the demonstrations that a new run would get differ from the saved ones."""
    blank = SimpleNamespace(demonstrations=Demonstrations())
    config.equip_agent(blank, envs, demos, derive_seed(saved.seed, Purpose.DEMONSTRATIONS))
    for name, new in blank.demonstrations.named_buffers():
        old = saved.agent.get(f"demonstrations.{name}", np.empty(0))
        if old.shape != new.shape or not np.allclose(old, new.numpy(), 1e-4, 1e-4):
            return [f"the demonstrations have changed (their {name})"]
    return []


def refuse_changes(folder: Path, changes: list[str], advice: str) -> None:
    if changes:
        raise UsageError(f"Since the run in {folder} began, {' and '.join(changes)}. {advice}")


def refuse_another_run(
    folder: Path, saved: Saved, env: Task, seed: int, config: BaseConfig, compared: Container[str]
) -> None:
    """A hyperparameter may have the value that the saved run began with, or its latest."""
    then = {"lesson": saved.lesson, "env": _name(saved.env), "seed": saved.seed}
    now = {"lesson": config.lesson, "env": _name(env), "seed": seed}
    then["env_kwargs"], now["env_kwargs"] = saved.env_kwargs, split_kwargs(env)[1]
    first = first_settings(saved.settings, saved.changes)
    differing = [f"{name}={value}" for name, value in then.items() if value != now[name]] or [
        f"{name}={value}"
        for name, value in saved.settings.items()
        if name in compared
        and name not in FREE_TO_CHANGE
        and getattr(config, name) not in (value, first[name])
    ]
    if differing:
        raise UsageError(
            f"{folder} holds another run, with {', '.join(differing)}. It will not be overwritten: "
            "choose another folder."
        )


def _name(env: object) -> str:
    return bare_id(name) if (name := id_of(env)) else "a function"
