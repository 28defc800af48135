"""Changing parameters: gradient steps, schedules and slow copies."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors

from rlcourse.errors import NonFiniteError


class Adam(nn.Module):
    """PyTorch's fused Adam, with its statistics as buffers so that they are saved with the agent.

    It also spares each process the second or so that `torch.optim.Adam` spends on imports.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__()
        self._trained = list(parameters)
        for index, parameter in enumerate(self._trained):
            self.register_buffer(f"mean_{index}", torch.zeros_like(parameter))
            self.register_buffer(f"square_{index}", torch.zeros_like(parameter))
            self.register_buffer(f"steps_{index}", torch.zeros((), device=parameter.device))

    def minimize(self, loss: Tensor, learning_rate: float, max_grad_norm: float = 0.0) -> float:
        """Take one step downhill, and return the gradient's norm before clipping (0: no clip).

        Parameters that the loss does not depend on stay exactly as they are. So do all of them
        if the loss or its gradient is not finite.
        """
        gradients, norm = self.gradients(loss, max_grad_norm)
        state: list[Any] = list(self._buffers.values())
        means, squares, steps = ([state[3 * i + part] for i in gradients] for part in range(3))
        # The kernels behind `torch.optim.Adam(fused=True)`. Its wrapper takes longer than they do.
        torch._foreach_add_(steps, 1)
        with torch.no_grad():
            torch._fused_adam_(
                [self._trained[i] for i in gradients],
                list(gradients.values()),
                means,
                squares,
                [],
                steps,
                lr=learning_rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
        return norm

    def gradients(self, loss: Tensor, max_grad_norm: float) -> tuple[dict[int, Tensor], float]:
        """The clipped gradients, by their place in `slots`, and their norm before clipping."""
        if not math.isfinite(loss.item()):
            raise NonFiniteError(_diverged(f"The loss is {loss.item()}"))
        found = torch.autograd.grad(loss, self._trained, allow_unused=True)
        used = {i: found[i].contiguous() for i in range(len(found)) if found[i] is not None}
        flat = _flatten_dense_tensors(list(used.values()))
        norm = float(torch.linalg.vector_norm(flat))
        if not math.isfinite(norm):
            raise NonFiniteError(_diverged(f"The gradient of the loss has norm {norm}"))
        if 0 < max_grad_norm < norm:
            pieces = _unflatten_dense_tensors(flat * (max_grad_norm / norm), list(used.values()))
            used = dict(zip(used, pieces, strict=True))
        return used, norm

    def slots(self) -> list[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Each parameter, the running means of its gradient and of its square, and its steps."""
        state: list[Any] = list(self._buffers.values())
        return list(zip(self._trained, state[0::3], state[1::3], state[2::3], strict=True))


def _diverged(what: str) -> str:
    return (
        f"{what}, so training stopped and this step was not taken. Look in the loss for a "
        "division by zero or the log of zero, or lower learning_rate."
    )


def decayed(start: float, floor: float, progress: float) -> float:
    """A straight line from `start` at progress 0 to `floor * start` at 1, and flat from there."""
    return start * (1 + (floor - 1) * min(max(progress, 0.0), 1.0))


@torch.no_grad()
def polyak(target: nn.Module, source: nn.Module, tau: float) -> None:
    """Move each parameter of `target` the fraction `tau` of the way to `source`."""
    torch._foreach_lerp_(_parameters(target), _parameters(source), tau)


def _parameters(module: nn.Module) -> list[Tensor]:
    """`module.parameters()` spends most of its time on names, which we do not need."""
    found: list[Any] = [*module._parameters.values()]
    for child in module._modules.values():
        found += _parameters(child) if child is not None else []
    return list({id(tensor): tensor for tensor in found if tensor is not None}.values())
