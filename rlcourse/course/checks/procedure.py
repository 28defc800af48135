"""An exercise that is judged by what it does to an agent, and not by one tensor that it returns."""

import copy
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from rlcourse.course.checks import _crashes
from rlcourse.course.checks._calls import first_wrong_call
from rlcourse.course.checks._operations import odd_operation
from rlcourse.course.checks._repairs import place
from rlcourse.course.checks._results import Case, Function, Unusable, agreement, close, relation
from rlcourse.course.checks.exercise import Exercise

# Numbers, each under a phrase such as "the critic's gradient", or under the whole sentence to say
# if it is wrong. Those that begin with REPORTED count only once all the others are right.
Effects = Mapping[str, Any]
REPORTED = "the reported "


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Cases(Sequence[Case]):
    """The first few of `make(0)`, `make(1)` and so on, each made when it is first needed."""

    def __init__(self, make: Callable[[int], Case], count: int) -> None:
        self.make, self._count = cache(make), count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        with seeded(number := range(self._count)[index]):
            return self.make(number)


@dataclass(frozen=True, eq=False)
class _Outcome:
    effects: dict[str, Tensor]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Outcome) and not self.differing(other)

    def differing(self, other: "_Outcome") -> list[str]:
        return [name for name, mine in self.effects.items() if not close(mine, other.effects[name])]


def slips(solution: Function, messages: Mapping[str, str]) -> dict[str, Function]:
    """The known mistakes of a solution that makes each on request, through its argument `slip`."""
    return {message: partial(solution, slip=slip) for slip, message in messages.items()}


def require(condition: object, message: str) -> None:
    """For `observe`: what must hold before anything can be compared."""
    if not condition:
        raise Unusable(message)


@dataclass(frozen=True, kw_only=True)
class Procedure(Exercise):
    # From the returned value and the arguments as the call left them. The first that is wrong is
    # reported, so causes come before their consequences.
    observe: Callable[..., Effects]
    alternatives: Sequence[Function] = ()  # other conventions that are right too
    call: Callable[..., Any] = operator.call  # of the learner's function, with a case's values

    def judge(self, attempt: Function, reference: Function | None = None) -> str | None:
        try:
            results = self.results(attempt)
        except Unusable as problem:
            return str(problem)
        expected = self.results(self.solution)
        if results == expected or any(results == self.results(one) for one in self.alternatives):
            return None

        def behaves_like(
            wanted: list[_Outcome], function: Function, unreported: bool = False
        ) -> bool:
            try:
                pairs = zip(self.cases, wanted, strict=True)
                gaps = (
                    k for case, one in pairs for k in one.differing(self._result(function, case))
                )
                return all(unreported and name.startswith(REPORTED) for name in gaps)
            except Unusable:
                return False

        for diagnosis, wrong in self.mistakes.items():
            if behaves_like(results, wrong, unreported=True):
                return diagnosis
        words, case = _first_difference(self.cases, results, expected)
        if case is None or not reference:
            return words
        found = place(attempt, reference, partial(behaves_like, expected), False)
        found = found or first_wrong_call(attempt, reference, case, self._result)
        return f"{words} {found or odd_operation(attempt, reference)}".strip()

    @torch.enable_grad()
    def _result(self, function: Function, case: Case) -> _Outcome:
        given = copy.deepcopy(list(case.values()))
        try:
            with seeded(0):
                found = self.observe(self.call(function, *given), *given)
                effects = {k: torch.as_tensor(v).detach().double() for k, v in found.items()}
        except Unusable:
            raise
        except Exception as error:
            name = getattr(function, "__name__", "?")
            raise Unusable(_crashes.explained(error, name, self.shape_hint)) from None
        return _Outcome(effects)


def _first_difference(
    cases: Sequence[Case], results: list[_Outcome], expected: list[_Outcome]
) -> tuple[str, Case | None]:
    """What is wrong, and on which case. That is None if the words say all there is to say."""
    trios = list(zip(cases, results, expected, strict=True))
    wrong = {name for _, got, right in trios for name in got.differing(right)}
    name = next(name for name in expected[0].effects if name in wrong)
    if name.endswith("."):
        return name, None
    case, got, right = next(
        (case, a.effects[name], b.effects[name]) for case, a, b in trios if name in a.differing(b)
    )
    words = f"{name[0].upper()}{name[1:]} {relation(got, right)}.{_pattern(case, got, right)}"
    if name.startswith(REPORTED):
        return (
            f"{words} The learning is right, so look at what goes into the diagnostics. Has a "
            "variable been reused, or changed by +=, and is every step's report kept?"
        ), case
    fine = [k for k, v in expected[0].effects.items() if k not in wrong and v.numel() > 6]
    fine = [name for name in fine if not name.endswith(".")]  # a sentence says what is wrong
    return words + f" Right so far: {', '.join(fine)}." * bool(fine), case


def _pattern(case: Case, got: Tensor, right: Tensor) -> str:
    """A number among the arguments that is the wrong factor, or flags that mark the wrong rows."""
    if got.shape != right.shape or not right.ndim:
        return ""
    given = dict(case)
    for key, value in case.items():
        given |= {f"{key}.{k}": v for k, v in vars(value).items()} if is_dataclass(value) else {}
    off = ~agreement(got, right).reshape(len(right), -1).all(1)
    for name, value in given.items():
        # A 2 or a half is far more often a slip of its own than a hyperparameter of that size.
        is_telling = type(value) is float and value not in (0, 0.5, 2)
        if is_telling and close(got, right * value):
            return f" That is a factor of `{name}` too many."
        if is_telling and close(got, right / value):
            return f" A factor of `{name}` is missing."
        if isinstance(value, Tensor) and value.dtype == torch.bool and value.shape == off.shape:
            for state in (True, False):
                if off.equal(value == state) and not off.all():
                    return f" It is wrong just in the rows where `{name}` is {state}."
    return ""
