"""Pictures for lesson 00."""

from collections.abc import Mapping

from torch import Tensor

from rlcourse.display import style


def gradient_clouds(estimates: Mapping[str, Tensor], exact: Tensor) -> style.Picture:
    """A panel per estimator: its estimates [K, 2] as dots, round the exact gradient [2]."""
    figure, panels = style.panels(len(estimates), height=3.5, sharex=True, sharey=True)
    for axes, (name, cloud), colour in zip(panels, estimates.items(), style.COLOURS, strict=False):
        downhill = (cloud * exact).sum(-1) < 0
        axes.plot(*cloud[~downhill].T, ".", color=colour, alpha=0.5, ms=4)
        axes.plot(*cloud[downhill].T, "x", color=style.GREY, ms=3.5, label="points downhill")
        axes.plot([0, float(exact[0])], [0, float(exact[1])], color="black", lw=1.2)
        axes.plot(*exact, "*", color="black", ms=9, label="exact gradient")
        axes.set(xlim=(-8, 8), ylim=(-8, 8), aspect="equal")
        title = f"{name}: {downhill.float().mean():.0%} point downhill"
        style.label(axes, "gradient for sprinting when fresh", title=title)
    panels[0].set_ylabel("gradient for sprinting when tired", fontsize=style.FONT_SIZE)
    style.legend(panels[-1], "upper left")
    return figure
