"""Finding where a procedure first goes wrong, from the calls that it makes.

A learner's update is built from the same parts as the lesson's. So the first part that is given
something else than there is at the mistake, or just after it.
"""

import ast
import copy
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlcourse.course.checks._mutants import syntax_of
from rlcourse.course.checks._results import Case, Function, Unusable, close, relation
from rlcourse.runs.source import codes_in

_PYTORCH = str(Path(torch.__file__).parent)
_UNREMARKABLE = re.compile(r"<|_|same_shape|replace")
_CAVEAT = (
    "That is by comparison with the lesson's solution. The call itself may be right, if the "
    "cause lies earlier or you compute the same thing in another way."
)


class _Call(NamedTuple):
    name: str
    is_method: bool  # `policy.log_prob` is not the lesson's function `log_prob`
    given: list[tuple[str, Any]]  # each argument's name, and a tensor or the name of a network
    line: str

    def is_like(self, other: "_Call") -> bool:
        return (self.name, self.is_method) == (other.name, other.is_method)


def first_wrong_call(
    attempt: Function, reference: Function, case: Case, run: Callable[[Function, Case], object]
) -> str:
    """A few sentences, or nothing. A call that is not made is no clue: it may be written out."""
    if not inspect.isfunction(inspect.unwrap(attempt)):
        return ""
    try:
        with _sharing_helpers(attempt, reference):
            mine, theirs = (_calls(function, case, run) for function in (attempt, reference))
    except Unusable:
        return ""
    found = []
    if difference := _wrong_argument(mine, theirs):
        found += [difference, _CAVEAT]
    unread = _unread(attempt, reference, case)
    if unused := [name for name in unread if _is_ignored(name, attempt, reference, case, run)]:
        found.append(f"It makes no use of {' or '.join(f'`{name}`' for name in unused[:3])}.")
    return " ".join(found)


@contextmanager
def _sharing_helpers(attempt: Function, reference: Function) -> Iterator[None]:
    """Both call the lesson's functions: a learner's may be right, and draw other random numbers."""
    mine, theirs = (inspect.unwrap(function).__globals__ for function in (attempt, reference))
    shared = (mine.keys() & theirs) - {reference.__name__}
    helpers = {name: mine[name] for name in shared if inspect.isfunction(mine[name])}
    mine.update({name: theirs[name] for name in helpers})
    try:
        yield
    finally:
        mine.update(helpers)


def _wrong_argument(mine: list[_Call], theirs: list[_Call]) -> str:
    unmatched = [call for call in mine if all(_differing(call, other) for other in theirs)]
    for due in theirs:
        rivals = [call for call in unmatched if call.is_like(due)]
        if not rivals or not all(_differing(call, due) for call in mine):
            continue
        call = min(rivals, key=lambda rival: len(_differing(rival, due)))
        index = _differing(call, due)[0]
        if sum(map(due.is_like, mine)) != sum(map(due.is_like, theirs)):
            continue  # it divides the work in another way
        where = f"In `{call.line}`, " if 0 < len(call.line) < 110 else "In one call, "
        if index >= min(len(call.given), len(due.given)):
            return f"{where}`{call.name}` is given another number of arguments."
        (name, got), right = call.given[index], due.given[index][1]
        if (
            isinstance(got, Tensor)
            and got.shape[:1] != getattr(right, "shape", ())[:1]
            and got.ndim > 1
        ):
            continue  # or puts other rows together
        subject = f"{where}what `{call.name}` gets for `{name}`"
        if other := next((key for key, value in due.given if _same(got, value)), None):
            return f"{subject} is what was expected for `{other}`."
        if not isinstance(got, Tensor) or not isinstance(right, Tensor):
            is_network = isinstance(right, str) and right
            return f"{subject} is not {f'`{right}`' if is_network else 'what was expected'}."
        return f"{subject} {relation(got, right)}."
    return ""


def _unread(attempt: Function, reference: Function, case: Case) -> list[str]:
    """The fields of the arguments, such as `config.tau`, that only the lesson's solution names."""
    named = {name for code in codes_in(inspect.unwrap(attempt).__code__) for name in code.co_names}
    fields = (node for node in ast.walk(syntax_of(reference)) if isinstance(node, ast.Attribute))
    owners = [name for name, value in case.items() if not isinstance(value, Tensor | tuple)]
    own = (node for node in fields if getattr(node.value, "id", "") in owners)
    return list(dict.fromkeys(ast.unparse(node) for node in own if node.attr not in named))


def _is_ignored(
    field: str,
    attempt: Function,
    reference: Function,
    case: Case,
    run: Callable[[Function, Case], object],
) -> bool:
    """Whether another value in this field changes what the solution does, and not the attempt."""
    owner, name = field.split(".")
    changed = copy.deepcopy(dict(case))
    value = getattr(changed[owner], name, None)
    if not isinstance(value, nn.Module | Tensor | int | float):
        return False
    try:
        if isinstance(value, nn.Module):
            for parameter in value.parameters():
                parameter.data.add_(0.1)
        else:  # a `Config` is frozen. A property cannot be set, and so is never reported
            object.__setattr__(changed[owner], name, _another(value))
        matters = run(reference, changed) != run(reference, case)
        return matters and run(attempt, changed) == run(attempt, case)
    except (AttributeError, Unusable):
        return False


def _another(value: Tensor | float) -> Tensor | float:
    if isinstance(value, Tensor):
        return value.detach() / 2 + 0.1 if value.is_floating_point() else (value == 0).to(value)
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else value / 2 + 0.1


def _differing(call: _Call, other: _Call) -> list[int]:
    if not call.is_like(other) or len(call.given) != len(other.given):
        return [max(len(call.given), len(other.given))]
    pairs = enumerate(zip(call.given, other.given, strict=True))
    return [index for index, ((_, got), (_, right)) in pairs if not _same(got, right)]


def _same(got: Any, right: Any) -> bool:
    if isinstance(got, Tensor) and isinstance(right, Tensor):
        return close(got, right)
    return type(got) is type(right) and got == right


@contextmanager
def tracing(on_call: Callable[[FrameType], object]) -> Iterator[None]:
    earlier = sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and on_call(frame))
    try:
        yield
    finally:
        sys.setprofile(earlier if callable(earlier) else None)


def _calls(function: Function, case: Case, run: Callable[[Function, Case], object]) -> list[_Call]:
    """Those that its own lines make to the course's functions and the notebook's."""
    own, calls = codes_in(inspect.unwrap(function).__code__), []
    networks: dict[int, str] = {}  # names, by id

    def note(frame: FrameType) -> None:
        code, caller = frame.f_code, frame.f_back
        if code.co_filename.startswith(_PYTORCH) or code in own:
            return
        while caller and caller.f_code.co_filename.startswith(_PYTORCH):
            caller = caller.f_back
        if not caller or caller.f_code not in own:
            return
        called, given = _named(frame)
        if _UNREMARKABLE.match(called):
            return
        is_method = "self" in given
        owner = networks.get(id(given.pop("self", None)), "")
        name = f"{owner}.{called}".removesuffix(".forward").lstrip(".")
        line = linecache.getline(caller.f_code.co_filename, caller.f_lineno).strip()
        calls.append(_Call(name, is_method, list(_kept(given, networks)), line))

    def watched(*given: Any) -> Any:
        for key, value in zip(case, given, strict=True):
            if isinstance(value, nn.Module):
                networks.update({id(part): path for path, part in value.named_modules(prefix=key)})
        with tracing(note):
            return function(*given)

    run(watched, case)
    return calls


def _named(frame: FrameType) -> tuple[str, dict[str, Any]]:
    """The function that is being called, and its arguments. A decorator is looked through."""
    names, rest, _, values = inspect.getargvalues(frame)
    if rest and (inner := next(filter(inspect.isfunction, values.values()), None)):
        return inner.__name__, dict(zip(inner.__code__.co_varnames, values[rest], strict=False))
    return frame.f_code.co_name, {name: values[name] for name in names}


def _kept(given: dict[str, Any], networks: dict[int, str]) -> Iterator[tuple[str, Any]]:
    for name, value in given.items():
        if isinstance(value, Tensor | int | float):
            yield name, torch.as_tensor(value).detach().double().clone()
        elif isinstance(value, list):
            yield f"the length of {name}", torch.tensor(len(value)).double()
        elif is_dataclass(value):
            yield from _kept({f"{name}.{key}": one for key, one in vars(value).items()}, networks)
        else:
            yield name, networks.get(id(value), "")
