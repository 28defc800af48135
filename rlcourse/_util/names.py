"""Finding what a user names as module:name."""

from importlib import import_module
from typing import Any

from rlcourse.errors import UsageError


def named(source: str, kind: str) -> Any:
    module, _, name = source.rpartition(":")
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise UsageError(f"Cannot read the {kind} {source!r}. Write module:name, without .py.")
    try:
        contents = vars(import_module(module))
    except ImportError as error:
        raise UsageError(f"The {kind} {source!r} needs a module that is missing: {error}") from None
    if name not in contents:
        raise UsageError(f"The module {module} has no {kind} called {name!r}.")
    return contents[name]
