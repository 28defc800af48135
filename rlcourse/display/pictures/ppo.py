"""Pictures for lesson 02."""

import torch
from torch import Tensor

from rlcourse.display import style


def surrogate_against_truth(
    probabilities: Tensor, true_gain: Tensor, surrogate: Tensor, old: float
) -> style.Picture:
    """The real and the predicted gain along a line of policies through the old one."""
    figure, (axes,) = style.panels(height=3.0)
    axes.plot(probabilities, true_gain, label="true gain")
    axes.plot(probabilities, surrogate, "--", label="surrogate")
    axes.plot(old, 0, "o", color="black", label="the policy that collected the data")
    axes.axhline(0, color=style.GREY, lw=0.8)
    style.label(axes, "probability of sprinting, fresh or tired", "gain in discounted return")
    style.legend(axes)
    return figure


def samples_on_clip_curve(
    ratios: Tensor, advantages: Tensor, has_gradient: Tensor, clip: float
) -> style.Picture:
    """Each sample on the objective for an advantage of its sign, with some jitter."""
    figure, panels = style.panels(2, height=3.3)
    grid = torch.linspace(0, 2.5, 251)
    jitter = 0.05 * torch.randn(len(ratios), generator=torch.Generator().manual_seed(0))

    def objective(x: Tensor, sign: int) -> Tensor:
        return torch.minimum(sign * x, sign * x.clamp(1 - clip, 1 + clip))

    for axes, sign, colour in zip(panels, (1, -1), (style.BLUE, style.RED), strict=True):
        side = sign * advantages > 0
        x = ratios.clamp(max=2.5)
        y = objective(x, sign) + jitter
        axes.plot(grid, objective(grid, sign), color="black", lw=1, zorder=3)
        for rows, shade, name in [
            (side & has_gradient, colour, "has a gradient"),
            (side & ~has_gradient, style.GREY, "has none"),
        ]:
            share = rows.sum() / side.sum()
            axes.plot(
                x[rows], y[rows], ".", ms=4, alpha=0.5, color=shade, label=f"{name}: {share:.0%}"
            )
        if clip < 1:
            axes.axvspan(1 - clip, 1 + clip, color="#F0F0F0", zorder=0)
        axes.set(xlim=(0, 2.55), ylim=sorted((-0.2 * sign, 2.6 * sign)))
        title = "better than expected" if sign > 0 else "worse than expected"
        style.label(
            axes, "ratio (drawn at 2.5 if larger)", "objective / |advantage|", f"actions {title}"
        )
        style.legend(axes, "upper left" if sign > 0 else "lower left")
    return figure
