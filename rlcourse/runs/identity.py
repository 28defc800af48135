"""Whether a folder holds the very run that a call describes, so that the call may resume it."""

from collections.abc import Container
from pathlib import Path

from rlcourse.config import BaseConfig
from rlcourse.envs.tasks import EnvSource, bare_id
from rlcourse.errors import UsageError
from rlcourse.runs import storage

FREE_TO_CHANGE = ("total_steps", "device", "ray_address")


def refuse_another_run(
    folder: Path,
    env: EnvSource,
    seed: int,
    config: BaseConfig,
    named: Container[str] | None = None,
) -> None:
    """A setting may have the value that the saved run began with, or the one that it has now.

    Only the `named` are compared (None: all), since defaults and presets may have changed.
    """
    saved = storage.read_settings(folder)
    then = {"lesson": saved["lesson"], "env": _named(saved["env"]), "seed": saved["seed"]}
    now = {"lesson": config.lesson, "env": _named(env), "seed": seed}
    first = storage.first_settings(saved["settings"], saved["changes"])
    differing = [f"{name}={value}" for name, value in then.items() if value != now[name]] or [
        f"{name}={value}"
        for name, value in saved["settings"].items()
        if name not in FREE_TO_CHANGE
        and (named is None or name in named)
        and getattr(config, name, value) not in (value, first[name])
    ]
    if differing:
        raise UsageError(
            f"{folder} holds another run, with {', '.join(differing)}. It will not be overwritten: "
            "choose another folder."
        )


def _named(env: object) -> str:
    return bare_id(env) if isinstance(env, str) else "a function"
