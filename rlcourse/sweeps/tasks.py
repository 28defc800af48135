"""The tasks of a sweep: each environment with each choice of its keywords."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from rlcourse._util.files import folder_name
from rlcourse.envs.spec import as_json, from_json, id_of, split_kwargs
from rlcourse.errors import UsageError
from rlcourse.runs.kinds import Task

KEYWORD = "env_kwargs."  # begins the name of one keyword, in `vary` and in the results
_LONGEST = 60  # characters of a folder's name


class Choice(NamedTuple):
    env: Task | None
    kwargs: Mapping[str, Any] | None
    varied: dict[str, Any]  # "env" has a name, and each keyword its value

    def folder(self, root: Path) -> Path:
        """One level for each thing that varies. A name that loses something gets a digest."""
        for text in (f"{key}={value}" for key, value in self.varied.items()):
            name = folder_name(text)[:_LONGEST]
            digest = hashlib.sha256(ascii(text).encode()).hexdigest()[:8]
            root /= name if name == text else f"{name}-{digest}"
        return root


def is_of_task(name: str) -> bool:
    return name in ("env", "env_kwargs") or name.startswith(KEYWORD)


def name_of(env: Task) -> str:
    bare, _ = split_kwargs(env)
    return id_of(bare) or getattr(bare, "__name__", type(bare).__name__)


def columns(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {KEYWORD + key: value for key, value in sorted(kwargs.items())}


def choices(env: Task | None, shared: Any, vary: Mapping[str, Any]) -> Iterator[Choice]:
    """`vary` has lists. That of "env" may be a dict, whose keys are then the names."""
    keys = [name.removeprefix(KEYWORD) for name in vary if name.startswith(KEYWORD)]
    lists = [[{key: value} for value in vary[KEYWORD + key]] for key in keys]
    for (named, one), *parts in product(_envs(env, vary), vary.get("env_kwargs", [{}]), *lists):
        parts = [split_kwargs(one)[1] if shared is None else shared, *parts]
        if not all(isinstance(part, Mapping) for part in parts):
            raise UsageError("env_kwargs must be a dict of keywords, or in vary a list of dicts.")
        fixed, *varying = (from_json(as_json(part)) for part in parts)
        kwargs = {key: value for part in varying for key, value in part.items()}
        if len(fixed | kwargs) < sum(map(len, parts)):
            raise UsageError("A keyword in env_kwargs is given twice. Either set it or vary it.")
        yield Choice(one, fixed | kwargs, named | columns(kwargs))


def _envs(env: Task | None, vary: Mapping[str, Any]) -> list[tuple[dict[str, Any], Task | None]]:
    if (envs := vary.get("env")) is None:
        return [({}, env)]
    if env is not None:
        raise UsageError("To vary env, give it a list of values, and do not set it too.")
    named = envs if isinstance(envs, Mapping) else {name_of(one): one for one in envs}
    if len(named) < len(envs):
        raise UsageError(
            "Two of the environments have one name. List each once, or name them: "
            "vary={'env': {'easy': make_easy, 'hard': make_hard}}."
        )
    return [({"env": str(name)}, one) for name, one in named.items()]


def run_folders(root: Path) -> Iterator[Path]:
    """Those of every call that has used this folder."""
    yield from root.glob("*/seed=*")
    for level in (*root.glob("env=*"), *root.glob(f"{KEYWORD}*")):
        yield from run_folders(level)
