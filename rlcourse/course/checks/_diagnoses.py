"""Pointing to a mistake that no list foresaw, from how the wrong results relate to the right ones.

Each diagnosis must hold on every case, so what it says is true even where it is not the cause.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Any

import torch
from torch import Tensor

from rlcourse.course.checks._mutants import mutants
from rlcourse.course.checks._operations import odd_operation
from rlcourse.course.checks._repairs import place
from rlcourse.course.checks._results import Case, Function, Result, Unusable, agreement, close

_OF_THE_RESULT: dict[str, Callable[[Tensor], Tensor]] = {
    "The sign is flipped: the result is minus what it should be.": torch.neg,
    "The result is 1 minus what it should be.": lambda x: 1 - x,
    "The result is 1 over what it should be. Is a fraction upside down?": torch.reciprocal,
    "The result is the exp of what it should be.": torch.exp,
    "The result is the logarithm of what it should be.": torch.log,
    "The result is the square of what it should be.": torch.square,
    "The result is the square root of what it should be.": torch.sqrt,
    "The result has lost its sign. Negative values are right here.": torch.abs,
    "Negative results are cut off at 0, and should be kept.": torch.relu,
    "The right values come in reverse order.": lambda x: x.flip(0),
    "The right values come in reverse order along the last axis.": lambda x: x.flip(-1),
}
_OF_AN_ARGUMENT: dict[str, Callable[[Any], Any]] = {
    "{} were always 0": lambda x: x * 0,
    "{} were always 1": lambda x: x * 0 + 1,
    "the sign of {} were flipped": lambda x: -x,
    "it used 1 - {0} for {0}": lambda x: 1 - x,
    "it used 1 / {0} for {0}": lambda x: 1 / x,
    "it used the square of {0} for {0}": lambda x: x * x,
    "it used the square root of {0} for {0}": lambda x: x**0.5,
    "{} were doubled": lambda x: 2 * x,
    "{} were halved": lambda x: x / 2,
    "{} were larger by 1": lambda x: x + 1,
    "{} were smaller by 1": lambda x: x - 1,
    "it took an exp of {} too many, or a logarithm too few": lambda x: x.exp(),
    "it took a logarithm of {} too many, or an exp too few": lambda x: x.log(),
    "it used the absolute value of {}": abs,
    "it used the mean of {} for each entry": lambda x: x.mean().expand_as(x),
    "it used only the first row of {}": lambda x: x[:1].expand_as(x),
    "it used only the last row of {}": lambda x: x[-1:].expand_as(x),
    "the rows of {} were averaged first": lambda x: x.mean(0, keepdim=True).expand_as(x),
}
_OF_FLAGS: dict[str, Callable[[Tensor], Tensor]] = {
    "{} were never true": torch.zeros_like,
    "{} were always true": torch.ones_like,
    "true and false were exchanged in {}": torch.logical_not,
}
_IN_TIME: dict[str, Callable[[Tensor], Tensor]] = {
    "it read {} one step late, at t + 1": lambda x: torch.cat([x[1:], torch.zeros_like(x[:1])]),
    "it read {} one step early, at t - 1": lambda x: torch.cat([torch.zeros_like(x[:1]), x[:-1]]),
}


@dataclass(frozen=True)
class Evidence:
    cases: Sequence[Case]
    got: Sequence[Result]
    wanted: Sequence[Result]
    run: Callable[[Function, Case], Result]
    attempt: Function
    solution: Function
    reference: Function | None  # the lesson's own solution, whose code can be changed

    @property
    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        return [(a.value.double(), b.value.double()) for a, b in zip(self.got, self.wanted)]  # noqa: B905

    def explains(self, values_of: Callable[[Case, Tensor], Tensor]) -> bool:
        """Whether this gives the attempt's values, from each case and its right values."""
        try:
            trios = zip(self.cases, self.got, self.wanted, strict=True)
            return all(got.has_value(values_of(c, right.value.double())) for c, got, right in trios)
        except (Unusable, ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError):
            return False  # the guess does not apply to these shapes or types

    def is_right(self, function: Function) -> bool:
        try:
            return all(
                self.run(function, c) == r for c, r in zip(self.cases, self.wanted, strict=True)
            )
        except Unusable:
            return False


def pointer(evidence: Evidence) -> str:
    """What the mistake does, and where it is, as far as either can be found."""
    again = (evidence.run(evidence.attempt, case).value for case in evidence.cases)
    if not all(result.has_value(value) for result, value in zip(evidence.got, again, strict=True)):
        return (
            "It gives another result each time. It should draw no random numbers of its own, and "
            "keep nothing from one call to the next."
        )
    effect, reference = _effect(evidence), evidence.reference
    where = reference and place(evidence.attempt, reference, evidence.is_right, not effect)
    if reference and not where and not effect.startswith("It behaves"):
        simpler = "" if _only_the_gradient(evidence) else next(_right_without(evidence), "")
        where = odd_operation(evidence.attempt, reference) or simpler
    return f"{effect} {where or ''}".strip()


def _only_the_gradient(e: Evidence) -> bool:
    return all(a.has_value(b.value) for a, b in zip(e.got, e.wanted, strict=True))


def _effect(evidence: Evidence) -> str:
    if _only_the_gradient(evidence):
        steps = [_gradients]
    elif any(got.shape != right.shape for got, right in evidence.pairs):
        steps = [_changed_code, _shapes]
    else:
        steps = [_unstable, _whole_result, _changed_code, _changed_arguments, _not_finite]
        steps += [_factor, _constant, _shifted, _unused, _places]
        if not any(got.isfinite().any() for got, _ in evidence.pairs):  # any nan is like any other
            steps = [_not_finite]
    return next((words for step in steps for words in step(evidence)), "")


def _gradients(e: Evidence) -> Iterator[str]:
    for name in e.got[0].mixed:
        flows, should = (any(r.mixed[name].any() for r in side) for side in (e.got, e.wanted))
        if not all(r.mixed[name].isfinite().all() for r in e.got):
            yield (
                "It is not finite. Look for the logarithm of a number that has rounded to 0, or "
                "for an exp that overflows, also in a branch that is not taken."
            )
        if flows and not should:
            yield f"No gradient may flow into {name}: detach it."
        if should and not flows:
            yield f"No gradient reaches {name}. Is too much detached, or turned into plain numbers?"
    yield "Look at what is detached: the gradient takes a path too many, or one too few."


def _shapes(e: Evidence) -> Iterator[str]:
    got, right = next((a, b) for a, b in e.pairs if a.shape != b.shape)
    if got.ndim != right.ndim and got.squeeze().shape == right.squeeze().shape:
        yield f"An axis of length 1 is {'left over' if got.ndim > right.ndim else 'missing'}."
    if got.ndim < right.ndim:
        yield "A sum or a mean removes an axis that should stay. Check its dim."
    for name in ("mean", "sum") if got.ndim > right.ndim else ():
        for axis in (None, *range(got.ndim)):
            if close(getattr(got, name)(axis), right):
                yield f"The {name}{'' if axis is None else f' over axis {axis}'} is missing."
    if got.ndim > right.ndim:
        yield "An axis is left that should be reduced, or two shapes have broadcast into a table."
    if got.ndim > 1 and got.shape == right.shape[::-1]:
        yield "The axes are in the wrong order."
    gaps = [a - b for a, b in zip(got.shape, right.shape, strict=True) if a != b]
    lengths = {n for case in e.cases for v in case.values() for n in getattr(v, "shape", ())}
    if gaps in ([1], [-1]) and all(a.shape != b.shape for a, b in e.pairs):
        yield f"That is one too {'many' if gaps == [1] else 'few'}. Check the first and the last."
    if set(got.shape) <= lengths:
        yield "It works along the wrong axis."


def _unstable(e: Evidence) -> Iterator[str]:
    fine = [agreement(got, right)[got.isfinite()] for got, right in e.pairs]
    if all(part.all() for part in fine) and any(len(part) for part in fine):
        yield (
            "It is right wherever it is finite, but some inputs give inf or nan. Look for an exp "
            "that overflows, or a logarithm or a divisor whose argument rounds to 0."
        )


def _not_finite(e: Evidence) -> Iterator[str]:
    if not all(got.isfinite().all() for got, _ in e.pairs):
        yield "It gives inf or nan. Look for a logarithm or root of a negative number, or for 1/0."


def _whole_result(e: Evidence) -> Iterator[str]:
    for words, change in _OF_THE_RESULT.items():
        if e.explains(lambda _, right: change(right)):  # noqa: B023 - called at once
            yield words


def _changed_code(e: Evidence) -> Iterator[str]:
    for mutant in mutants(e.reference) if e.reference else ():
        if e.explains(lambda case, _: e.run(mutant.function, case).value):  # noqa: B023
            yield f"It behaves as if {mutant.fault}."


def _changed_arguments(e: Evidence) -> Iterator[str]:
    for words, change in _argument_changes(e.cases[0]):
        if e.explains(lambda case, _: e.run(e.solution, {**case, **change(case)}).value):  # noqa: B023
            yield f"It behaves as if {words}."


def _argument_changes(example: Case) -> Iterator[tuple[str, Callable[[Case], Case]]]:
    def of(name: str, change: Callable[[Any], Any], source: str) -> Callable[[Case], Case]:
        return lambda case: {name: change(case[source])}

    for a, b in combinations(example, 2):
        yield f"{a} and {b} were exchanged", lambda case, a=a, b=b: {a: case[b], b: case[a]}  # type: ignore[misc]
    for name, value in example.items():
        changes = (_OF_FLAGS if _is_flags(value) else _OF_AN_ARGUMENT) | _IN_TIME
        for words, change in changes.items():
            yield words.format(name), of(name, change, name)
    for a, b in permutations(example, 2):
        yield f"it used {b} for {a}", of(a, lambda x: x, b)
        if _is_flags(example[a]) and _is_flags(example[b]):
            yield f"{b} counted as {a} too", lambda case, a=a, b=b: {a: case[a] | case[b]}  # type: ignore[misc]


def _is_flags(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.bool


def _amounts(case: Case) -> dict[str, float]:
    """The numbers that a result is often multiplied or divided by."""
    found = {name: float(value) for name, value in case.items() if type(value) in (int, float)}
    found |= {f"1 - {name}": 1 - value for name, value in found.items()}
    hint = "(a sum for a mean, or the reverse?)"
    for name, value in case.items():
        if isinstance(value, Tensor):
            for axis, length in enumerate(value.shape):
                found[f"the length of {name} along axis {axis} {hint}"] = length
            found[f"the number of entries in {name} {hint}"] = value.numel()
    return found


def _factor(e: Evidence) -> Iterator[str]:
    got, right = (torch.cat([x.flatten() for x in side]) for side in zip(*e.pairs, strict=True))
    factor = float(got @ right / (right @ right))
    if factor and len(right.unique()) > 1 and e.explains(lambda _, right: factor * right):
        yield f"The result is {factor:.4g} times what it should be. Check the constant factors."
    for name in _amounts(e.cases[0]):
        for power, words in ((1, "multiplied"), (-1, "divided")):
            if e.explains(lambda case, right: right * _amounts(case)[name] ** power):  # noqa: B023
                yield f"The result is the right one {words} by {name}."
    ratios = [(got / right)[right != 0] for got, right in e.pairs]
    scaled = any(len(r) > 2 and not close(r, torch.ones_like(r)) for r in ratios)
    if (
        scaled
        and all(r.all() for r in ratios)
        and all(close(r, r.mean().expand_as(r)) for r in ratios)
    ):
        yield "The entries are in the right proportion, but all have the wrong scale."


def _constant(e: Evidence) -> Iterator[str]:
    gaps = [(got - right).flatten() for got, right in e.pairs]
    gap = float(torch.cat(gaps).mean())
    if len(torch.cat(gaps)) > 1 and e.explains(lambda _, right: right + gap):
        side = "high" if gap > 0 else "low"
        yield f"The result is always too {side} by {abs(gap):.4g}. Check the constant terms."
    if any(len(g) > 2 for g in gaps) and all(close(g, g.mean().expand_as(g)) for g in gaps):
        yield "In each case, all entries are off by the same amount. Check the constant terms."


def _shifted(e: Evidence) -> Iterator[str]:
    pairs = [(got, right) for got, right in e.pairs if right.ndim and len(right) > 2]
    if pairs and all(close(got[1:], right[:-1]) for got, right in pairs):
        yield "It is off by one step: each right value comes one row too late."
    if pairs and all(close(got[:-1], right[1:]) for got, right in pairs):
        yield "It is off by one step: each right value comes one row too early."


def _others(value: Any) -> list[Any]:
    if _is_flags(value) or type(value) is bool:
        return [value ^ True]
    value = value.detach() if isinstance(value, Tensor) else value  # or it could not be copied
    return [value / 2, value / 100, value * value, value + 0.3, -value]


def _unused(e: Evidence) -> Iterator[str]:
    def depends(function: Function, name: str, results: Sequence[Result]) -> bool:
        return not all(
            result.has_value(e.run(function, {**case, name: other}).value)
            for case, result in zip(e.cases, results, strict=True)
            for other in _others(case[name])
        )

    for name in e.cases[0]:
        try:
            mine, due = depends(e.attempt, name, e.got), depends(e.solution, name, e.wanted)
        except (Unusable, TypeError):
            continue
        if mine and not due:
            yield f"The result depends on {name}, and it should not."
        if due and not mine:
            yield f"The result does not depend on {name}, and it should."


def _plainer(value: Any) -> dict[str, Any]:
    """Values of an argument with which it matters less, by the words for them."""
    if _is_flags(value):
        first = {"has its true entries first": value.sort(0, descending=True).values}
        return first | {"is never true": value & False, "is always true": value | True}
    if isinstance(value, Tensor) and value.is_floating_point():
        plain = {"is all ones": torch.ones_like(value), "is all zeros": torch.zeros_like(value)}
        signs = {"is never negative": value.abs(), "is never positive": -value.abs()}
        return {words: one.detach() for words, one in (plain | signs).items()}
    return {f"is {n}": type(value)(n) for n in (0, 1)} if type(value) in (int, float) else {}


def _right_without(e: Evidence) -> Iterator[str]:
    for index, name in enumerate(e.cases[0]):
        for words in _plainer(e.cases[0][name]):
            if words.startswith("is all ") and not index:  # that makes almost any answer right
                continue
            cases = [{**case, name: _plainer(case[name])[words]} for case in e.cases]
            try:
                pairs = [(e.run(e.attempt, case), e.run(e.solution, case).value) for case in cases]
            except Unusable:
                continue
            telling = all(v.isfinite().all() for _, v in pairs) and any(v.any() for _, v in pairs)
            if telling and all(got.has_value(right) for got, right in pairs):
                yield (
                    f"It is right when {name} {words}, so look at what it does with {name}, and "
                    "at every term that this value switches off."
                )
    flat = [all(getattr(value, "ndim", 0) < 2 for value in case.values()) for case in e.cases]
    if any(flat) and flat == [close(got, right) for got, right in e.pairs]:
        yield "It is right until the inputs have more axes. Check each len, dim and index."


def _regions(case: Case, right: Tensor) -> dict[str, Tensor]:
    """Parts of a result, each as a mask."""
    found: dict[str, Tensor] = {}
    for name, value in case.items():
        if type(value) is bool:
            found[f"when {name} is {value}"] = torch.ones_like(right, dtype=torch.bool)
        elif isinstance(value, Tensor) and right.ndim and value.shape == right.shape[: value.ndim]:
            value = value.reshape(*value.shape, *[1] * (right.ndim - value.ndim)).expand_as(right)
            if _is_flags(value):
                found |= {f"where {name} is true": value, f"where {name} is false": ~value}
            else:
                found |= {f"where {name} is negative": value < 0}
                found |= {f"where {name} is positive": value > 0}
                found |= {f"where {name} is near -1 or 1, or beyond": value.abs() > 0.9}
    if right.ndim and len(right) > 1:
        rows = torch.arange(len(right)).reshape(-1, *[1] * (right.ndim - 1)).expand_as(right)
        found |= {"in the first row": rows == 0, "in the last row": rows == len(right) - 1}
    ends = [case[name] for name in ("terminated", "truncated", "ended") if name in case]
    if ends and ends[0].shape == right.shape:
        later = torch.stack(ends).any(0).flip(0).cumsum(0).flip(0) > 0
        found["at an episode's end, and in the steps that lead to it"] = later
    return found


def _places(e: Evidence) -> Iterator[str]:
    wrong = [~agreement(got, right) for got, right in e.pairs]
    regions = [_regions(case, right) for case, (_, right) in zip(e.cases, e.pairs, strict=True)]
    sizes = {}
    for name in dict.fromkeys(name for found in regions for name in found):
        masks = [found.get(name, torch.zeros_like(w)) for found, w in zip(regions, wrong)]  # noqa: B905
        if not any((w & ~mask).any() for w, mask in zip(wrong, masks, strict=True)):
            sizes[name] = sum(int(mask.sum()) for mask in masks)
    name = min(sizes, key=sizes.__getitem__, default="")
    count = sum(int(w.sum()) for w in wrong)  # a few errors lie in some region by chance
    if name and count > 1 and sizes[name] <= min(2 * count, 0.7 * sum(w.numel() for w in wrong)):
        yield f"It is wrong only {name}."
