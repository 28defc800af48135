"""A task with keywords for its constructor, which go wherever the task goes."""

import json
from collections.abc import Mapping
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from rlcourse.errors import UsageError

_TUPLE = "__tuple__"


class _Id(str):
    """It is still the id to presets, saved runs and workers."""

    env_kwargs: dict[str, Any]


class _Maker(partial[Any]):
    env_kwargs: dict[str, Any]
    __name__: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Maker) and (self.func, self.keywords) == (
            other.func,
            other.keywords,
        )

    def __hash__(self) -> int:
        return hash(self.func)


def keywords_of(env: object) -> dict[str, Any]:
    return env.env_kwargs if isinstance(env, _Id | _Maker) else {}


def same_task(first: object, second: object) -> bool:
    return first == second and keywords_of(first) == keywords_of(second)


def with_keywords(env: Any, keywords: Mapping[str, Any] | None) -> Any:
    """The task's keywords are replaced. None leaves it as it is."""
    if keywords is None or (isinstance(keywords, Mapping) and keywords == keywords_of(env) == {}):
        return env
    if not isinstance(keywords, Mapping):
        raise UsageError(f"env_kwargs must be a dict of keywords, not {keywords!r}.")
    keywords = from_json(as_json(keywords))  # so a loaded run gets just what this one does
    task: _Id | _Maker
    if isinstance(env, str):
        task = _Id(env)
    elif callable(env):
        maker = env.func if isinstance(env, _Maker) else env
        try:
            signature(maker).bind_partial(**keywords)
        except TypeError as error:
            raise UsageError(f"env_kwargs do not fit the task: it {error}.") from None
        task = _Maker(maker, **keywords)
        task.__name__ = getattr(maker, "__name__", "env")
    else:
        raise UsageError("env_kwargs need a Gymnasium id, or a function that takes them.")
    task.env_kwargs = dict(keywords)
    return task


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
            "text, lists, tuples and dicts with text as keys, or make the task in a function."
        )
    return value


def from_json(value: Any) -> Any:
    def restored(found: dict[str, Any]) -> Any:
        return tuple(found[_TUPLE]) if found.keys() == {_TUPLE} else found

    return json.loads(json.dumps(value), object_hook=restored)
