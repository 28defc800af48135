"""What a user passes as `env`: an id or a function, perhaps with keywords for it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from rlcourse.errors import UsageError

SUCCESS_KEYS = ("is_success", "success")  # of an episode's last info. The first one found counts
_TUPLE = "__tuple__"


@dataclass(frozen=True)
class TaskSpec:
    """An environment with `env_kwargs`. One that has none stands for itself."""

    env: str | Callable[..., gymnasium.Env | VectorEnv]
    kwargs: dict[str, Any]


EnvSource = str | Callable[..., gymnasium.Env | VectorEnv] | TaskSpec


def split_kwargs(source: Any) -> tuple[Any, dict[str, Any]]:
    """The environment as the user gave it, and its `env_kwargs`."""
    return (source.env, source.kwargs) if isinstance(source, TaskSpec) else (source, {})


def with_kwargs(source: Any, kwargs: Mapping[str, Any] | None) -> Any:
    """The environment's keywords are replaced. None leaves it as it is."""
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(f"env_kwargs must be a dict of keywords, not {kwargs!r}.")
    env, _ = split_kwargs(source)
    if not kwargs:
        return source if kwargs is None else env
    if callable(env):
        try:
            signature(env).bind_partial(**kwargs)
        except TypeError as error:
            raise UsageError(f"env_kwargs do not fit the environment: it {error}.") from None
    elif not isinstance(env, str):
        raise UsageError("env_kwargs need a Gymnasium id, or a function that takes them.")
    return TaskSpec(env, from_json(as_json(kwargs)))  # so a loaded run gets just what this one does


def id_of(source: object) -> str | None:
    """The name by which an environment can be found again, if it has one."""
    env, _ = split_kwargs(source)
    return env if isinstance(env, str) else getattr(env, "task_id", None)


def bare_id(name: str) -> str:
    """An environment's id without the module that registers it."""
    return name.rpartition(":")[2]


def as_json(value: Any, name: str = "env_kwargs") -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: as_json(part, f"{name}[{key!r}]") for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [as_json(part, name) for part in value]
        return {_TUPLE: parts} if isinstance(value, tuple) else parts
    if value is not None and type(value) not in (bool, int, float, str):
        raise UsageError(
            f"{name} is a {type(value).__name__}, which cannot be saved with the run. Use numbers, "
            "text, lists, tuples and dicts with text as keys, or pass a function as env."
        )
    return value


def from_json(value: Any) -> Any:
    def restored(found: dict[str, Any]) -> Any:
        return tuple(found[_TUPLE]) if found.keys() == {_TUPLE} else found

    return json.loads(json.dumps(value), object_hook=restored)
