"""Whose code a function is, a hash of its text, and the outer variables that it uses."""

import ast
import dis
import hashlib
import linecache
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from rlcourse.errors import UsageError

PACKAGE = Path(__file__).resolve().parent.parent
GLOBALS = ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")
ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
_Function = ast.FunctionDef | ast.Lambda
_MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"}


@cache
def is_own_file(file: str) -> bool:
    """Whether it is the user's, and not the course's, a library's or Python's."""
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & {*path.parts} or file.startswith("<frozen")
    homes = (PACKAGE, Path(sysconfig.get_path("stdlib")).resolve())
    return not installed and not any(map(path.resolve().is_relative_to, homes))


def is_own(item: type | FunctionType) -> bool:
    if isinstance(item, FunctionType):  # by its globals, since `wraps` gives it another's module
        file, module = item.__globals__.get("__file__"), item.__globals__.get("__name__", "")
        if module.startswith("namedtuple_") or not is_own_file(item.__code__.co_filename):
            return False
    else:
        file, module = getattr(sys.modules.get(item.__module__), "__file__", None), item.__module__
    if file and module != "__main__":  # which in a worker is no longer the user's file
        return is_own_file(file)
    return module not in sys.builtin_module_names


def patches(*packages: str) -> list[str]:
    """The places in those packages that hold a function of the user's: `a2c.gae = mine`.

    Private modules are left out. PyTorch's compiler fills its own with functions that have no file.
    """
    found, prefixes = [], tuple(f"{package}." for package in packages)
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(prefixes) and "._" not in name:
            contents = dict(getattr(module, "__dict__", {}))
            for key, item in list(contents.items()):
                if issubclass(type(item), type) and vars(item).get("__module__") == name:
                    contents |= {f"{key}.{method}": part for method, part in vars(item).items()}
            found += [f"{name}.{key}" for key, item in contents.items() if _is_own_callable(item)]
    return found


def refuse_patches() -> None:
    """For a lesson with worker processes."""
    parts = [f"rlcourse.{file.stem}" for file in PACKAGE.glob("*.py")]
    if patched := patches("rlcourse.lessons", *parts):
        raise UsageError(
            f"You have replaced {patched[0]}, but worker processes would read it from its "
            "file. Set backend='inline', or edit the lesson's own cells."
        )


def _is_own_callable(item: Any) -> bool:
    if type(item) is partial:
        return _is_own_callable(item.func)
    if type(item) is FunctionType:
        return is_own(item)
    home = str(type(item).__module__)  # a compiled library's may have no file
    written = home == "__main__" or hasattr(sys.modules.get(home), "__file__")
    return callable(item) and written and is_own(type(item))


def digest(parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def codes_in(code: CodeType) -> list[CodeType]:
    """It, and the functions, classes and comprehensions inside it."""
    inner = (part for part in code.co_consts if isinstance(part, CodeType))
    return [code, *(found for part in inner for found in codes_in(part))]


def compiled(code: CodeType) -> list[Any]:
    """What it does, for comparing with code that the same Python has compiled."""
    simple = int | float | str | tuple
    return [
        (part.co_code, part.co_names, [c for c in part.co_consts if isinstance(c, simple)])
        for part in codes_in(code)
    ]


@cache
def source_hash(code: CodeType) -> str:
    """Of its arguments and its body, without comments, docstring or layout."""
    return digest([_text(function) for function in _definitions(code)] or compiled(code))


@cache
def names_in(code: CodeType, operations: tuple[str, ...]) -> frozenset[str]:
    """The names of its GLOBALS, or of the ATTRIBUTES that it reads."""
    steps = (step for part in codes_in(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in steps if step.opname in operations)


def mutated_variables(code: CodeType) -> Iterator[str]:
    """The counters, logs and caches outside it that it changes, such as `log` or `Env.count`."""
    outer = {*names_in(code, GLOBALS), *code.co_freevars}
    for node in (node for function in _definitions(code) for node in ast.walk(function)):
        if isinstance(node, ast.Attribute) and node.attr in _MUTATORS:
            target = ast.unparse(node.value)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            target = ast.unparse(node)
        else:
            continue
        if (variable := target.partition("[")[0]).partition(".")[0] in outer:
            yield variable


@cache
def _definitions(code: CodeType) -> list[_Function]:
    """Those on its first line. Empty if it was made by `exec`, or was edited in its file since."""
    linecache.checkcache(file := code.co_filename)
    with suppress(SyntaxError):
        functions, codes = _parsed("".join(linecache.getlines(file)))
        if linecache.cache.get(file, ())[1:2] == (None,):  # a notebook's cell, which never changes
            codes = [code]
        same = (one for one in codes if one.co_qualname == code.co_qualname)
        for one in sorted(same, key=lambda one: abs(one.co_firstlineno - code.co_firstlineno)):
            if compiled(one) == compiled(code) and one.co_firstlineno in functions:
                return functions[one.co_firstlineno]
    return []


@lru_cache(32)
def _parsed(text: str) -> tuple[dict[int, list[_Function]], list[CodeType]]:
    """A file's functions by their first line, and all that it compiles to."""
    functions: dict[int, list[_Function]] = {}
    for node in ast.walk(tree := ast.parse(text)):
        if isinstance(node, _Function):
            first = [*getattr(node, "decorator_list", ()), node][0]
            functions.setdefault(first.lineno, []).append(node)
    return functions, codes_in(compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))


def _text(function: _Function) -> list[str]:
    arguments = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    if isinstance(function, ast.Lambda):
        return [*arguments, f"return {ast.unparse(function.body)}"]
    return [*arguments, *map(ast.unparse, function.body[bool(ast.get_docstring(function)) :])]
