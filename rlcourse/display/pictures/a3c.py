"""Pictures for lesson 09."""

from collections.abc import Mapping, Sequence

import numpy as np

from rlcourse.display import style
from rlcourse.experiments import Outcome, curves, mean_interval


def timeline(turns: Sequence[tuple[int, float, float, float]], shown: int) -> style.Picture:
    """`turns` are (process, began, ended, staleness). The last few are drawn, and all counted."""
    figure, (left, right) = style.panels(2, height=2.9, width_ratios=[2.8, 1])
    lanes = sorted({turn[0] for turn in turns})
    latest = sorted(turns, key=lambda turn: turn[2])[-shown:]
    zero = min(turn[1] for turn in latest)
    for process, began, ended, staleness in latest:
        lane, start, end = lanes.index(process), 1000 * (began - zero), 1000 * (ended - zero)
        left.barh(lane, end - start, 0.6, start, color="#BFDDF0", edgecolor="white")
        left.vlines(end, lane - 0.3, lane + 0.3, color="black", lw=1.5)
        left.text((start + end) / 2, lane, f"{staleness:.0f}", ha="center", va="center", size=8)
    left.set(yticks=range(len(lanes)), ylim=(len(lanes) - 0.4, -0.6))
    style.label(left, "milliseconds", "worker", "turns, each with its gradient's staleness")
    counts = np.bincount([min(int(turn[3]), 10) for turn in turns], minlength=11)
    right.bar(range(11), counts / counts.sum())
    right.set_xticks([0, 2, 4, 6, 8, 10], ["0", "2", "4", "6", "8", "10+"])
    style.label(right, "staleness", "share of gradients")
    return figure


def by_steps_and_seconds(outcomes: Mapping[str, Outcome]) -> style.Picture:
    figure, (left, right) = style.panels(2, sharey=True)
    for (name, outcome), colour in zip(outcomes.items(), style.COLOURS, strict=False):
        steps, returns = curves(outcome.histories, "return")
        clocks = [
            np.interp(steps, h.metrics["step"], h.metrics["seconds"]) for h in outcome.histories
        ]
        mean, low, high = mean_interval(returns)
        for axes, x in ((left, steps), (right, np.mean(clocks, axis=0))):
            axes.plot(x, mean, color=colour, label=name)
            axes.fill_between(x, low, high, color=colour, alpha=0.18, lw=0)
    style.step_axis(left)
    right.set_xlim(left=0)
    style.label(left, "environment steps", "training return, 95% interval")
    style.label(right, "seconds, with the start of the workers")
    style.legend(left)
    return figure
