"""Sending a learner's own code and task to another process."""

import linecache
from dataclasses import replace
from importlib import import_module
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlcourse.envs.arcade import register_family
from rlcourse.envs.tasks import bare_id, id_of
from rlcourse.errors import UsageError
from rlcourse.workers.wire import pack, unpack

Parcel = tuple[bytes, bytes]


def parcel(item: Any, env: object) -> Parcel:
    """`item` for another process, after what that process must know to open it."""
    # A notebook's cells exist only in this cache, and a traceback should show their lines.
    cells = {name: entry for name, entry in linecache.cache.items() if entry[1:2] == (None,)}
    module = (id_of(env) or "").rpartition(":")[0]
    try:
        return pack((cells, module, _registration(id_of(env)))), pack(item, bare_tensors=False)
    except Exception as error:
        raise UsageError(
            f"The task or the lesson's code cannot be sent to a worker: {error}. Open files, locks "
            "and windows must be made inside the task, not taken from a variable outside it. Or "
            "set backend='inline'."
        ) from None


def opened(parcel: Parcel) -> Any:
    cells, module, spec = unpack(parcel[0])
    linecache.cache.update(cells)
    item = unpack(parcel[1])
    if module:  # first, or it would find its task registered already, and warn
        import_module(module)
    register([spec] if spec else [])
    return item


def registered() -> list[EnvSpec]:
    """Every task that has an id here, for code that may name any."""
    return [_portable(spec) for spec in gymnasium.registry.values()]


def register(specs: list[EnvSpec]) -> None:
    gymnasium.registry.update({spec.id: spec for spec in specs})


def _registration(env: str | None) -> EnvSpec | None:
    """A task that was registered in a cell or a script is unknown to a new process."""
    if env is None:
        return None
    if bare_id(env) not in gymnasium.registry:
        register_family(bare_id(env))
    spec = gymnasium.registry.get(bare_id(env))  # a language model's task has none
    return spec and _portable(spec)


def _portable(spec: EnvSpec) -> EnvSpec:
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        maker: Any = load_env_creator(spec.entry_point)
        return replace(spec, entry_point=maker)
    return spec
