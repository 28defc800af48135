"""Pictures for lesson 05."""

import math

import torch
from torch import Tensor

from rlcourse.display import style

_CORNERS = torch.tensor([[0.5, 0.75**0.5], [0.0, 0.0], [1.0, 0.0]])


def simplex(
    q_values: Tensor, alphas: Tensor, policies: Tensor, entropies: Tensor, fraction: float
) -> style.Picture:
    """The best policy [M, 3] at each temperature, and where it meets the target entropy."""
    figure, (left, right) = style.panels(2, height=3.4)
    pairs = torch.cartesian_prod(*[torch.arange(121)] * 2)
    pairs = pairs[pairs.sum(1) <= 120]
    grid = torch.cat([pairs, 120 - pairs.sum(1, keepdim=True)], 1) / 120
    fractions = torch.special.entr(grid).sum(1) / math.log(3)
    across, up = (grid @ _CORNERS).T
    left.tricontour(across, up, fractions, [fraction], colors=[style.ORANGE])
    left.plot([], [], color=style.ORANGE, label="target entropy")
    left.plot(*_CORNERS[[0, 1, 2, 0]].T, color=style.GREY, lw=1)
    left.plot(*(policies @ _CORNERS).T, color=style.BLUE, label="best policy as α varies")
    met = int((entropies / math.log(3) - fraction).abs().argmin())
    left.plot(*(policies[met] @ _CORNERS), "o", color="black")
    for (x, y), q in zip(_CORNERS.tolist(), q_values.tolist(), strict=True):
        left.text(x, y + (0.03 if y else -0.07), f"Q = {q:g}", ha="center", size=style.FONT_SIZE)
    left.set(aspect="equal", xlim=(-0.45, 1.1), ylim=(-0.1, 0.96))
    left.axis("off")
    style.legend(left, "upper left")
    right.semilogy(entropies / math.log(3), alphas, color=style.BLUE)
    right.axvline(fraction, color=style.ORANGE)
    right.plot(entropies[met] / math.log(3), alphas[met], "o", color="black")
    right.set_xlim(0, 1.02)
    chances = ", ".join(f"{chance:.0%}" for chance in policies[met])
    title = f"α = {alphas[met]:.2g} gives the policy {chances}"
    style.label(right, "entropy, as a fraction of log 3", "α", title)
    return figure
