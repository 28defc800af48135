"""Changing parameters: gradient steps, schedules and target networks."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rlcourse._util.shortcuts import with_shortcut
from rlcourse.errors import NonFiniteError

Slot = tuple[Tensor, Tensor, Tensor, Tensor]
Gradients = dict[int, Tensor]  # by the parameter's place in the optimiser


class Adam(nn.Module):
    """Adam, at half the cost per step of `torch.optim.Adam` on small networks.

    It takes PyTorch's `zero_grad`, `backward` and `step`, and `minimize` does all three. Its
    statistics are buffers, so they are saved with the agent. Like any optimiser, it trains the
    parameters that it was made with: after replacing or adding a layer, make it again.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float = 1e-3) -> None:
        super().__init__()
        self._trained = list(parameters)
        self.defaults = {"lr": lr}
        self.param_groups: list[dict[str, Any]] = [{"params": self._trained, "lr": lr}]
        device = self._trained[0].device if self._trained else None
        self.unchecked = torch.zeros(2, device=device)  # see `_cancelled`
        for index, parameter in enumerate(self._trained):
            self.register_buffer(f"mean_{index}", torch.zeros_like(parameter))
            self.register_buffer(f"square_{index}", torch.zeros_like(parameter))
            self.register_buffer(f"steps_{index}", torch.zeros((), device=parameter.device))

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._trained:
            parameter.grad = None

    def step(self) -> None:
        found = {i: one.grad for i, one in enumerate(self._trained) if one.grad is not None}
        if found:
            self.descend(found, torch.zeros(()), self.param_groups[0]["lr"], 0.0)

    def minimize(self, loss: Tensor, learning_rate: float, max_grad_norm: float = 0.0) -> Tensor:
        """Take one step downhill, and return the gradient's norm before clipping (0: no clip).

        Parameters that the loss does not depend on stay exactly as they are. So do all of them
        if the loss or its gradient is not finite.
        """
        return self.descend(self._differentiate(loss), loss, learning_rate, max_grad_norm)

    def minimize_sum(
        self, losses: Iterable[Tensor], learning_rate: float, max_grad_norm: float = 0.0
    ) -> Tensor:
        """`minimize` for a sum. From a generator, only one term's graph is in memory at a time."""
        total: Gradients = {}
        values = []
        for loss in losses:
            values.append(loss.detach())
            for place, part in self._differentiate(loss).items():
                total[place] = total[place] + part if place in total else part
        return self.descend(total, torch.stack(values).sum(), learning_rate, max_grad_norm)

    def gradients(self, loss: Tensor, max_grad_norm: float) -> tuple[Gradients, Tensor]:
        """The clipped gradients, by their place in `slots`, and their norm before clipping."""
        found = self._differentiate(loss)
        gradients, norm = _clipped(list(found.values()), max_grad_norm)
        require_finite(loss.item(), norm.item())
        return dict(zip(found, gradients, strict=True)), norm

    def slots(self) -> list[Slot]:
        """Each parameter, the running means of its gradient and of its square, and its steps."""
        state = _own_buffers(self)
        return list(zip(self._trained, state[0::3], state[1::3], state[2::3], strict=True))

    def _differentiate(self, loss: Tensor) -> Gradients:
        found = _gradients(loss, tuple(self._trained))
        return {i: part.contiguous() for i, part in enumerate(found) if part is not None}

    def descend(self, found: Gradients, loss: Tensor, rate: float, longest: float) -> Tensor:
        """The step itself, which all the ways above end in."""
        gradients, norm = _clipped(list(found.values()), longest)
        cancel, slots = self._cancelled(loss, norm), self.slots()
        with torch.no_grad():
            _adam_step([slots[i] for i in found], gradients, rate, cancel)
        return norm

    def _cancelled(self, loss: Tensor, norm: Tensor) -> Tensor | None:
        """A compiled step and an NVIDIA GPU skip a bad step, and the run raises the error later.

        Asking now would end the graph, or hold Python up. Apple's kernel cannot be told to skip.
        """
        if not torch.compiler.is_compiling() and (norm.is_cpu or norm.device.type != "cuda"):
            require_finite(loss.item(), norm.item())
            return None
        both = torch.stack([loss.detach().to(norm), norm])
        self.unchecked.add_(both)  # a sum stays NaN or infinite
        return (~both.isfinite()).any().float()


def require_finite(loss: float, norm: float) -> None:
    for what, value in (("The loss is", loss), ("The gradient of the loss has norm", norm)):
        if not math.isfinite(value):
            raise NonFiniteError(
                f"{what} {value}, so training stopped and this step was not taken. Look in the "
                "loss for a division by zero or the log of zero, or lower learning_rate."
            )


@with_shortcut  # a faster way to the same result, where this PyTorch has one
def _adam_step(
    slots: list[Slot], gradients: list[Tensor], rate: float, cancel: Tensor | None = None
) -> None:
    counts = torch.stack([slot[3] for slot in slots]) + 1
    # 1 - decay ** count. In one table, or compiled code would work it out again for every weight.
    weights = torch.stack([-(counts * math.log(decay)).expm1() for decay in (0.9, 0.999)], dim=1)
    for slot, gradient, (first, second) in zip(slots, gradients, weights, strict=True):
        parameter, mean, square, steps = slot
        mean, square = mean.lerp(gradient, 1 - 0.9), square.lerp(gradient.square(), 1 - 0.999)
        parameter = parameter - rate / first * mean / ((square / second).sqrt() + 1e-8)
        for old, new in zip(slot, (parameter, mean, square, steps + 1), strict=True):
            old.copy_(new if cancel is None else torch.where(cancel > 0, old, new))


@with_shortcut
def _gradients(loss: Tensor, parameters: tuple[Tensor, ...]) -> tuple[Tensor | None, ...]:
    return torch.autograd.grad(loss, parameters, allow_unused=True)


@with_shortcut
def _clipped(gradients: list[Tensor], longest: float) -> tuple[list[Tensor], Tensor]:
    norm = torch.linalg.vector_norm(torch.cat([part.flatten() for part in gradients]))
    if longest:
        gradients = [part * (longest / norm).clamp(max=1) for part in gradients]
    return gradients, norm


@with_shortcut
def _own_buffers(module: nn.Module) -> list[Tensor]:
    return list(module.buffers(recurse=False))


def add_minimize(optimizer: Any) -> None:
    """Give an optimiser from `torch.optim` the two methods that the lessons call on `Adam`."""

    def minimize_sum(losses: Iterable[Tensor], rate: float, max_grad_norm: float = 0.0) -> Tensor:
        held = [one for group in optimizer.param_groups for one in group["params"]]
        optimizer.zero_grad()
        total = 0.0
        for loss in losses:
            loss.backward(inputs=[one for one in held if one.requires_grad])
            total += loss.item()
        norm = nn.utils.clip_grad_norm_(held, max_grad_norm or math.inf)
        require_finite(total, norm.item())
        set_learning_rate(optimizer, rate)
        optimizer.step(lambda: total)  # LBFGS asks for the loss
        return norm

    def minimize(loss: Tensor, learning_rate: float, max_grad_norm: float = 0.0) -> Tensor:
        return minimize_sum([loss], learning_rate, max_grad_norm)

    optimizer.minimize, optimizer.minimize_sum = minimize, minimize_sum


def set_learning_rate(optimizer: Any, rate: float) -> None:
    """For the optimiser's next steps.

    A group of parameters that was given a rate of its own keeps its proportion to the default.
    """
    for group in optimizer.param_groups:
        group["lr"] = rate * _share(optimizer, group)


def _share(optimizer: Any, group: dict[str, Any]) -> float:
    usual = optimizer.defaults["lr"]
    return group.setdefault("share", group["lr"] / usual if usual else 1.0)


def decayed(start: float, floor: float, progress: float) -> float:
    """A straight line from `start` at progress 0 to `floor * start` at 1, and flat from there."""
    return start * (1 + (floor - 1) * min(max(progress, 0.0), 1.0))


def rising(start: float, progress: float) -> float:
    """A straight line from `start` at progress 0 to 1 at progress 1, and flat from there."""
    return start + min(progress, 1.0) * (1 - start)


@torch.no_grad()
@with_shortcut
def polyak(target: nn.Module, source: nn.Module, tau: float) -> None:
    """Move each parameter of `target` the fraction `tau` of the way to `source`."""
    for slow, current in zip(target.parameters(), source.parameters(), strict=True):
        slow.lerp_(current, tau)
