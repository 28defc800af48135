"""An exercise, and how an attempt at it is judged: by its values and gradients on fixed inputs."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlcourse.errors import CourseError

Case = Mapping[str, Any]
Function = Callable[..., Any]


class CheckFailed(CourseError, AssertionError):
    """An exercise is unwritten or wrong, or an agent did not learn."""


def numbers(*shape: int, seed: int) -> Tensor:
    """Arbitrary numbers from -2 to 2, always the same for a seed."""
    return 4 * torch.rand(shape, generator=torch.Generator().manual_seed(seed)) - 2


@dataclass(frozen=True)
class _Result:
    value: Tensor
    gradients: dict[str, Tensor]  # of the sum of the outputs
    mixed: dict[str, Tensor]  # of an uneven sum: outputs such as a softmax's add up to a constant

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Result)
            and _close(self.value, other.value)
            and all(_close(mine, other.mixed[name]) for name, mine in self.mixed.items())
        )


def _close(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and torch.allclose(
        a.double(), b.double(), rtol=1e-4, atol=2e-5, equal_nan=True
    )


class _Unusable(Exception):
    """The attempt gave nothing that could be compared."""


@dataclass(frozen=True)
class Exercise:
    solution: Function
    cases: Sequence[Case]  # arguments in the order of the signature; the simplest case first
    mistakes: Mapping[str, Function]  # what to tell a learner whose function behaves like this
    differentiate: Sequence[str] = ()  # the arguments whose gradients must match as well
    keywords: Sequence[str] = ()  # the keyword-only arguments
    # Formulas that agree whenever probabilities sum to 1 may differ in their gradient by the
    # log-probabilities, but not by the logits, which is the one that trains the actor.
    from_logits: str | None = None
    shape_hint: str = ""  # added when the attempt fails to broadcast
    edition: int = 1  # of its lesson, that added it. Older notebooks are not graded on it

    def judge(self, attempt: Function) -> str | None:
        """What is wrong with `attempt`, or None if nothing is."""
        try:
            results = self.results(attempt)
        except _Unusable as problem:
            return str(problem)
        expected = self.results(self.solution)
        kind, wanted_flags = results[0].value.dtype, expected[0].value.dtype == torch.bool
        if (kind == torch.bool) != wanted_flags:
            wanted = "flags, of type torch.bool" if wanted_flags else "floats"
            return f"It returns {kind}, and should return {wanted}."
        if results == expected:
            return None
        known = {diagnosis: self.results(wrong) for diagnosis, wrong in self.mistakes.items()}
        for diagnosis, theirs in known.items():
            if results == theirs:
                return diagnosis
        pairs = list(zip(self.cases, results, expected, strict=True))
        wrong_values = [pair for pair in pairs if not _close(pair[1].value, pair[2].value)]
        for diagnosis, theirs in known.items():  # a known mistake, and a missing detach besides
            same = (_close(a.value, b.value) for a, b in zip(results, theirs, strict=True))
            if wrong_values and all(same):
                return diagnosis
        if not wrong_values and not any(g.any() for r in results for g in r.mixed.values()):
            return "The value is right, but no gradient flows at all. Too much is detached."
        return _difference(*(wrong_values or [pair for pair in pairs if pair[1] != pair[2]])[0])

    def results(self, function: Function) -> list[_Result]:
        with torch.enable_grad():
            return [self._result(function, case) for case in self.cases]

    def _result(self, function: Function, case: Case) -> _Result:
        given = {name: v.clone() if isinstance(v, Tensor) else v for name, v in case.items()}
        leaves = {name: case[name].clone().requires_grad_() for name in self.differentiate}
        given |= {name: leaf.clone() for name, leaf in leaves.items()}
        if self.from_logits:
            given[self.from_logits] = given[self.from_logits].log_softmax(-1).clone()
        untouched = {name: v.detach().clone() for name, v in given.items() if isinstance(v, Tensor)}
        try:
            value = function(
                *(v for name, v in given.items() if name not in self.keywords),
                **{name: given[name] for name in self.keywords},
            )
            gradients, mixed = (_gradients(value, leaves, last) for last in (1, 2))
        except Exception as error:
            if type(error) is NotImplementedError:  # input() raises a subclass when grading
                raise _Unusable("Not written yet.") from None
            lines = [frame.line for frame in traceback.extract_tb(error.__traceback__)[1:2]]
            where = f" in the line\n    {lines[0]}\n" if lines and lines[0] else ": "
            hint = self.shape_hint if "must match the size" in str(error) else ""
            raised = f"It raised {type(error).__name__}{where}{error}"
            raise _Unusable("\n".join(filter(None, [raised, hint, _inputs(case)]))) from None
        if not isinstance(value, Tensor):
            hint = "Is a return missing?" if value is None else "Keep to PyTorch's own functions."
            several = isinstance(value, list | tuple)
            hint = "Wrap it in torch.tensor or torch.stack." if several else hint
            raise _Unusable(f"It returned {type(value).__name__}, not a tensor. {hint}")
        for name, original in untouched.items():
            if not torch.equal(original, given[name]):
                raise _Unusable(
                    f"It changes its argument {name} in place, and the caller still needs that. "
                    "Write into a new tensor, and prefer x = x + y to x += y."
                )
        return _Result(value.detach(), gradients, mixed)


def _gradients(value: Any, leaves: dict[str, Tensor], last_weight: float) -> dict[str, Tensor]:
    """Of the outputs' sum, with weights that rise from 1 to `last_weight`."""
    if not (leaves and isinstance(value, Tensor) and value.requires_grad):
        return {name: torch.zeros_like(leaf) for name, leaf in leaves.items()}
    total = value.flatten() @ torch.linspace(1, last_weight, value.numel(), dtype=value.dtype)
    found = torch.autograd.grad(
        total, list(leaves.values()), retain_graph=True, materialize_grads=True
    )
    return dict(zip(leaves, found, strict=True))


def _shown(value: Any) -> str:
    if not isinstance(value, Tensor):
        return repr(value)
    if value.numel() > 16:
        return f"a tensor of shape {list(value.shape)}"
    return str((value.double().round(decimals=4) if value.is_floating_point() else value).tolist())


def _inputs(case: Case) -> str:
    return "Given\n" + "\n".join(f"    {name} = {_shown(value)}" for name, value in case.items())


def _difference(case: Case, got: _Result, wanted: _Result) -> str:
    if got.value.shape != wanted.value.shape:
        what = (
            f"The result should have shape {list(wanted.value.shape)}, not {list(got.value.shape)}."
        )
        return f"{what}\n{_inputs(case)}"
    if not _close(got.value, wanted.value):
        what, mine, right = "The values are not right.", got.value, wanted.value
    else:
        name = next(n for n, g in got.mixed.items() if not _close(g, wanted.mixed[n]))
        what = f"The value is right, but its gradient with respect to {name} is not."
        mine, right = got.gradients[name], wanted.gradients[name]
        if _close(mine, right):  # the outputs' errors cancel, so these numbers would not help
            return f"{what}\n{_inputs(case)}"
    if mine.numel() > 16:
        place = (mine - right).abs().nan_to_num(torch.inf).argmax()
        index = [int(i) for i in torch.unravel_index(place, mine.shape)]
        what += f" The largest error is at {index}."
        mine, right = mine.flatten()[place], right.flatten()[place]
    return f"{what}\n{_inputs(case)}\nit should be\n    {_shown(right)}\nbut is\n    {_shown(mine)}"
