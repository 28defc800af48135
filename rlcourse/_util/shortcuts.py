"""Faster routes through PyTorch's private names. Only `tracing` uses any others.

At our sizes PyTorch's public wrappers take longer than the arithmetic. Each shortcut stands in for
a plain function, and is taken only if it gives the same results on this version of PyTorch.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

Function = TypeVar("Function", bound=Callable[..., Any])


def _adam_step(
    slots: list[tuple[Tensor, ...]],
    gradients: list[Tensor],
    rate: float,
    cancel: Tensor | None = None,
) -> None:
    parameters, means, squares, steps = map(list, zip(*slots, strict=True))
    taken = torch.ones_like(steps[0]) if cancel is None else 1 - cancel
    torch._foreach_add_(steps, [taken] * len(steps))  # faster than adding a Python number
    torch._fused_adam_(
        parameters,
        [  # the kernel pairs numbers by their place in memory, which a transposed weight changes
            part if weight.is_contiguous() else torch.empty_like(weight).copy_(part)
            for weight, part in zip(parameters, gradients, strict=True)
        ],
        means,
        squares,
        [],
        steps,
        lr=rate,
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.0,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
        found_inf=cancel,
    )


def _clipped(gradients: list[Tensor], longest: float) -> tuple[list[Tensor], Tensor]:
    flat = torch._utils._flatten_dense_tensors(gradients)
    norm = torch.linalg.vector_norm(flat)
    if not longest or (norm.is_cpu and norm.item() <= longest):  # a CPU answers at once
        return gradients, norm
    factor = longest / norm.item() if norm.is_cpu else (longest / norm).clamp(max=1)
    return torch._utils._unflatten_dense_tensors(flat * factor, gradients), norm


def _gradients(loss: Tensor, parameters: tuple[Tensor, ...]) -> tuple[Tensor | None, ...]:
    if loss.ndim or not loss.requires_grad or torch.overrides.has_torch_function((loss,)):
        return torch.autograd.grad(loss, parameters, allow_unused=True)
    return torch.autograd.Variable._execution_engine.run_backward(
        (loss,), (torch.ones_like(loss),), False, False, parameters, True, accumulate_grad=False
    )


def _own_buffers(module: nn.Module) -> list[Any]:
    return list(module._buffers.values())


def _polyak(target: nn.Module, source: nn.Module, tau: float) -> None:
    torch._foreach_lerp_(_parameters(target), _parameters(source), tau)


def _parameters(module: nn.Module) -> list[Tensor]:
    """`module.parameters()` spends most of its time on names, which we do not need."""
    found: list[Any] = [*module._parameters.values()]
    for child in module._modules.values():
        found += _parameters(child) if child is not None else []
    return list({id(tensor): tensor for tensor in found if tensor is not None}.values())


def _samples(count: int) -> list[Tensor]:
    return [torch.arange(1.0, 5, device="cpu") ** (1 / (1 + index)) for index in range(count)]


def _try_adam_step(function: Any) -> list[Tensor]:
    *slot, gradient = _samples(4)
    slot.append(torch.ones((), device="cpu"))
    for cancel in (None, *torch.tensor([0.0, 1.0], device="cpu")):
        function([slot], [gradient], 0.1, cancel)
    return slot


def _try_clipped(function: Any) -> list[Tensor]:
    gradients, norm = function(_samples(2), 0.5)
    return [*gradients, norm]


def _try_gradients(function: Any) -> list[Tensor]:
    first, second, unused = (values.requires_grad_() for values in _samples(3))
    with torch.enable_grad():
        *found, missing = function(first @ second, (first, second, unused))
    return [*found, torch.tensor(missing is None, device="cpu")]


def _try_own_buffers(function: Any) -> list[Tensor]:
    return function(nn.BatchNorm1d(2, device="cpu"))


def _try_polyak(function: Any) -> list[Tensor]:
    target, source = (nn.Sequential(nn.ParameterList([values])) for values in _samples(2))
    function(target, source, 0.1)
    return list(target.parameters())


# By the plain function's name: its shortcut, and a trial that draws no random numbers.
SHORTCUTS: dict[str, tuple[Callable[..., Any], Callable[[Any], list[Tensor]]]] = {
    "_adam_step": (_adam_step, _try_adam_step),
    "_clipped": (_clipped, _try_clipped),
    "_gradients": (_gradients, _try_gradients),
    "_own_buffers": (_own_buffers, _try_own_buffers),
    "polyak": (_polyak, _try_polyak),
}


@cache
def fastest(plain: Callable[..., Any]) -> Callable[..., Any]:
    shortcut, trial = SHORTCUTS[plain.__name__]
    try:
        with torch.no_grad():
            pairs = zip(trial(plain), trial(shortcut), strict=True)
            return shortcut if all(torch.allclose(*pair) for pair in pairs) else plain
    except Exception:  # a private name may go, or take other arguments, in any version
        return plain


def with_shortcut(plain: Function) -> Function:
    @wraps(plain)
    def call(*arguments: Any, **keywords: Any) -> Any:
        chosen = plain if torch.compiler.is_compiling() else fastest(plain)
        return chosen(*arguments, **keywords)

    return cast(Function, call)
