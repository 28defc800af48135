"""The figures of lesson 12."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from rlcourse.display import style

_SHOWN = 40


def repeated_studies(differences: Tensor, intervals: Tensor, gap: float) -> style.Picture:
    """Each study's difference in IQM [M], and its interval [M, 2] for the better method."""
    figure, (left, right) = style.panels(2)
    found, (low, high) = differences.numpy(), intervals.numpy().T
    parts = [found[found >= 0], found[found < 0]]
    left.hist(parts, 50, range=(-4, 6), stacked=True, color=[style.BLUE, style.RED])
    left.axvline(gap, color="black", lw=1)
    wrong = f"The worse method wins {np.mean(found < 0):.0%} of the studies"
    style.label(left, "measured gap (line: the true one)", "studies", wrong)
    holds = (low <= gap) & (gap <= high)
    colours = np.where(holds[:_SHOWN], style.BLUE, style.RED)
    places = np.arange(1, _SHOWN + 1)
    right.vlines(places, low[:_SHOWN] - 0.02, high[:_SHOWN] + 0.02, colors=colours.tolist(), lw=2)
    right.axhline(gap, color="black", lw=1)
    right.set_ylim(gap - 3, gap + 3)
    held = f"{holds.mean():.0%} of the intervals hold the true IQM"
    style.label(right, f"the first {_SHOWN} studies", "95% interval, better method", held)
    return figure


def stock_levels(episodes: Mapping[str, Sequence[Sequence[Any]]]) -> style.Picture:
    """What each policy has on the shelves by day, from its episodes of the bakery's evenings."""
    figure, (axes,) = style.panels()
    for name, played in episodes.items():
        evenings = [evening for episode in played for evening in episode]
        mornings = np.array([(evening["day"] + 1) % 7 for evening in evenings])
        loaves = np.array([evening["loaves"].sum() for evening in evenings])
        axes.plot([loaves[mornings == day].mean() for day in range(7)], "o-", ms=4, label=name)
    axes.set_xticks(range(7), ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
    axes.set_ylim(bottom=0)
    style.label(axes, "day", "mean loaves on the shelves at opening")
    style.legend(axes)
    return figure
