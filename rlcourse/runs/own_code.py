"""A digest of each piece of the user's own code that some objects can reach.

It is made from compiled instructions, so comments, docstrings, layout, local names and the file's
place do not count. Installed libraries and the course are left out: upgrading them changes nothing.
"""

import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache, partial
from numbers import Real
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

Marks = dict[str, Any]  # by name: a digest, or numbers, which may differ by rounding
_PACKAGE = Path(__file__).resolve().parent.parent
# Python compiles `a.b()` in two ways, depending on whether the same cell or file imports `a`.
_LAYOUT = ("NOP", "EXTENDED_ARG", "NOT_TAKEN", "PUSH_NULL")
_ABOUT_A_CLASS = ("__doc__", "__firstlineno__", "__qualname__")
_FILLERS = ("append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear")
_DEEPEST = 4
_BY_DATACLASS = {"__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"}


@cache
def is_own_file(file: str) -> bool:
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & {*path.parts} or file.startswith("<frozen")
    homes = (_PACKAGE, Path(sysconfig.get_path("stdlib")).resolve())
    return not installed and not any(map(path.resolve().is_relative_to, homes))


def is_own(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if file and kind.__module__ != "__main__":  # which in a worker is no longer the user's file
        return is_own_file(file)
    return kind.__module__ not in sys.builtin_module_names


def _digest(parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@cache
def _read(code: CodeType) -> tuple[str, frozenset[str], frozenset[str]]:
    """Its digest, the globals and `.attributes` that it reads, and the outer names that it sets."""
    steps: list[Any] = []
    local: dict[str, int] = {}
    reads: set[str] = set()
    instructions = [one for one in dis.get_instructions(code) if one.opname not in _LAYOUT]
    writes = set(_changed(instructions))
    for one in instructions:
        value = one.argval
        if isinstance(value, CodeType):
            value, inner_reads, inner_writes = _read(value)
            reads, writes = reads | inner_reads, writes | inner_writes
        elif one.opcode in (*dis.hasjrel, *dis.hasjabs):
            value = sum(other.offset < value for other in instructions)
        elif one.opcode in dis.haslocal and one.opname != "LOAD_DEREF":
            names = value if isinstance(value, tuple) else (value,)
            value = [local.setdefault(name, len(local)) for name in names]
        elif one.opname == "KW_NAMES":
            value = code.co_consts[one.arg or 0]
        elif isinstance(value, frozenset):
            value = sorted(map(repr, value))
        elif one.opcode in dis.hasname:
            reads.add(value if one.opname in ("LOAD_GLOBAL", "LOAD_NAME") else f".{value}")
        if one.opname == "STORE_NAME" and value in _ABOUT_A_CLASS:
            steps.pop()
            continue
        steps.append((one.opname.replace("LOAD_METHOD", "LOAD_ATTR"), value))
    return _digest(steps), frozenset(reads), frozenset(writes)


def _changed(instructions: list[dis.Instruction]) -> Iterator[str]:
    """Outer variables that are state and not settings: counters, logs and caches."""
    for index, one in enumerate(instructions):
        following = instructions[index + 1 : index + 3]
        then = [other.opname for other in following]
        if one.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            yield one.argval
        elif one.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and following:
            if then[0] == "STORE_ATTR" or then[0] == "COPY":  # as in Task.count += 1
                yield f"{one.argval}.{following[then[0] == 'COPY'].argval}"
            elif following[0].argval in _FILLERS or then[1:] in (["STORE_SUBSCR"], ["COPY"]):
                yield one.argval


class Survey:
    """`code` has the user's functions, and `values` the constants that those and `data` hold.

    With `course`, the lessons' generated modules count in place of the user's. With `mutable`, so
    do lists, dicts and arrays, which suits only what can be looked at twice to see if it changes.
    """

    def __init__(self, *, course: bool = False, mutable: bool = False) -> None:
        self.code: Marks = {}
        self._values: Marks = {}
        self._state: set[str] = set()
        self._course, self._mutable = course, mutable
        self._seen: dict[int, Any] = {}

    @property
    def values(self) -> Marks:
        def root(name: str) -> str:
            return name.removeprefix("len(").removesuffix(")").partition("[")[0]

        return {name: v for name, v in self._values.items() if root(name) not in self._state}

    def visit(self, name: str, item: Any, depth: int = 0) -> None:
        if isinstance(item, Real | np.bool_):
            self._values[name] = [float(item)]
        elif isinstance(item, str):
            if "/" not in item and "\\" not in item:  # a path changes when a folder is moved
                self._values[name] = _digest(item)
        elif isinstance(item, tuple | list | dict | np.ndarray | torch.Tensor):
            self._collection(name, item, depth)
        elif id(item) not in self._seen and item is not None:
            self._seen[id(item)] = item
            self._object(name, item, depth)

    def _collection(self, name: str, item: Any, depth: int) -> None:
        if depth > _DEEPEST or not (self._mutable or isinstance(item, tuple)):
            return
        if isinstance(item, np.ndarray | torch.Tensor):
            flat = np.ravel(item.numpy(force=True) if isinstance(item, torch.Tensor) else item)
            if flat.dtype.kind in "biuf":
                flat = np.nan_to_num(flat.astype(float), posinf=1e30, neginf=-1e30)
                self._values[name] = [
                    len(flat),
                    np.abs(flat).sum(),
                    flat @ np.sin(np.arange(len(flat)) + 1),
                ]
            return
        self._values[f"len({name})"] = [len(item)]
        pairs = item.items() if isinstance(item, dict) else enumerate(item)
        for _, (key, part) in zip(range(200), pairs, strict=False):
            if isinstance(key, str | int | tuple):
                self.visit(f"{name}[{key!r}]", part, depth + 1)

    def _object(self, name: str, item: Any, depth: int) -> None:
        if isinstance(item, FunctionType):
            self._function(name, item)
        elif isinstance(item, MethodType | staticmethod | classmethod):
            self.visit(name, item.__func__)
        elif isinstance(item, property):
            self.visit(name, item.fget)
        elif isinstance(item, partial):
            self.visit(name, (item.func, *item.args, *sorted(item.keywords.items())))
        elif isinstance(item, type):
            for kind in reversed(item.__mro__):
                if is_own(kind) or kind.__module__.startswith("rlcourse.lessons."):
                    self._class(kind)
        elif not isinstance(item, ModuleType):
            self.visit(name, getattr(item, "__dict__", {}).get("__wrapped__"))
            if is_own(type(item)) and depth <= _DEEPEST:
                self.visit(name, type(item))
                if self._mutable:
                    self.data(name, getattr(item, "__dict__", {}), depth + 1)

    def data(self, owner: str, attributes: Mapping[str, Any], depth: int = 0) -> None:
        for name, value in attributes.items():
            self.visit(f"{owner}.{name}", value, depth)

    def _class(self, kind: type) -> None:
        """A Config's defaults and presets are left out: the run's own settings are saved."""
        settings = {*getattr(kind, "__dataclass_fields__", ()), "metadata"}
        counts = is_own(kind) or self._course
        for name, value in vars(kind).items():
            is_code = isinstance(value, FunctionType | staticmethod | classmethod | property)
            generated = "__dataclass_fields__" in vars(kind) and name in _BY_DATACLASS
            constant = counts and name not in settings and not name.startswith(("__", "_abc"))
            if (is_code and not generated and "annotate" not in name) or (constant and not is_code):
                self.visit(f"{kind.__name__}.{name}", value)

    def _function(self, name: str, function: FunctionType) -> None:
        file = function.__code__.co_filename
        counts = is_own_file(file) and not str(function.__module__).startswith("namedtuple_")
        if not counts and Path(file).parent != _PACKAGE / "lessons":
            self.visit(name, vars(function).get("__wrapped__"))
            return
        counts = counts != self._course
        digest, reads, writes = _read(function.__code__)
        if counts:
            self._state |= writes
            key = name if function.__name__ == "<lambda>" else _short(function.__qualname__)
            while self.code.setdefault(key, digest) != digest:
                key += "'"  # two functions of one name
            defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
            for index, default in enumerate(defaults):
                self.visit(f"default {index + 1} of {key}", default)
        for outer, value in _surroundings(function, reads):
            if counts or callable(value):
                self.visit(outer, value)


def _short(qualified: str) -> str:
    return qualified.rpartition("<locals>.")[2]


def _surroundings(function: FunctionType, reads: frozenset[str]) -> Iterator[tuple[str, Any]]:
    """The variables that it may use: its closure, its globals, and those of modules among them."""
    found = {name: function.__globals__[name] for name in reads if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    for name, value in sorted(found.items()):
        if not isinstance(value, ModuleType):
            yield name, value
        elif (file := vars(value).get("__file__")) and (
            is_own_file(file) or value.__name__.startswith("rlcourse.lessons.")
        ):
            yield from (pair for pair in vars(value).items() if f".{pair[0]}" in reads)
