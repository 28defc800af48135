"""The figures of experiments over seeds."""

import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rlcourse.config import Setting
from rlcourse.display import style
from rlcourse.errors import UsageError
from rlcourse.sweeps.statistics import (
    Outcome,
    bootstrap_interval,
    curves,
    interquartile_mean,
    mean_interval,
)
from rlcourse.sweeps.tables import Labels, renaming

_METHOD = "Dots: seeds. Lines: means. Bands and bars: 95% intervals of the mean."
_SWEEP_METHOD = "Dots: seeds. Lines and bars: interquartile means, with 95% intervals."
_INCHES = Setting(low=1, high=100, kind=float)


def plot_comparison(
    outcomes: Mapping[str, Outcome], metric: str | None = None, *, log: bool = False
) -> style.Picture:
    """Mean curves with 95% bootstrap intervals, one more `metric`, and every seed's final score."""
    # An offline lesson plays no episodes while it trains.
    players = [k for k, v in outcomes.items() if any(one.episodes.rows for one in v.histories)]
    names = ["return"] * bool(players) + ([metric] if metric else [])
    figure, axes = style.panels(len(names) + 1, height=3.5)
    for row, ((label, outcome), colour) in enumerate(zip(outcomes.items(), cycle(style.COLOURS))):
        for panel, name in zip(axes, names, strict=False):
            if name == "return" and label not in players:
                continue
            steps, values = curves(outcome.histories, name)
            mean, low, high = mean_interval(values)
            panel.plot(steps, mean, color=colour, label=label)
            panel.fill_between(steps, low, high, color=colour, alpha=0.18, lw=0)
        scores = np.array(outcome.scores)
        mean, low, high = mean_interval(scores)
        axes[-1].plot(row + np.linspace(-0.2, 0.1, len(scores)), scores, "o", ms=4, color=colour)
        axes[-1].plot([row + 0.25] * 2, [low, high], row + 0.25, mean, "_", color="black", lw=1)
    for panel, name in zip(axes, names, strict=False):
        shown = "return of training episodes" if name == "return" else style.in_words(name)
        style.label(panel, "environment steps", shown)
        style.step_axis(panel, 4)
    if metric and log:
        axes[-2].set_yscale("log")
    axes[-1].set(xticks=[], xlim=(-0.5, len(outcomes) - 0.5))
    style.label(axes[-1], y="final score")
    style.caption(figure, _METHOD)
    box = figure.legend(
        [Line2D([], [], color=colour) for _, colour in zip(outcomes, cycle(style.COLOURS))],
        list(outcomes),
        loc="outside upper center",
        ncols=min(len(outcomes), 4),
        fontsize=style.FONT_SIZE,
        frameon=False,
    )
    style.as_typed(box)
    return figure


def plot_sweep(
    tasks: Mapping[str, Mapping[str, Outcome]],
    counts: str,
    curve: str,
    label: str,
    *,
    labels: Labels = None,
    size: Sequence[float] | None = None,
) -> style.Picture:
    """Interquartile means with 95% intervals, with axes of their own for each task.

    The labels of the final scores are the legend.
    """
    variants = list(dict.fromkeys(name for outcomes in tasks.values() for name in outcomes))
    texts = [*tasks, counts, label, "final score", "During training", "At the end", _SWEEP_METHOD]
    shown = renaming(labels, variants, texts)
    each = max(3.3 if len(tasks) == 1 else 2.5, 1.2 + 0.3 * len(variants))
    inches = (8.8, min(each * len(tasks), 60)) if size is None else _inches(size)
    figure = style.Picture(figsize=inches, dpi=100, layout="constrained", facecolor="white")
    grid = figure.subplots(len(tasks), 2, squeeze=False, width_ratios=[3, 2])
    for (task, outcomes), axes in zip(tasks.items(), grid, strict=True):
        during, final = map(style.dress, axes)
        for name, outcome in outcomes.items():
            _draw_variant(during, final, variants.index(name), outcome, curve)
        final.set_yticks(range(len(variants)), [shown[x] for x in variants], parse_math=False)
        final.set_ylim(len(variants) - 0.4, -0.6)
        final.yaxis.tick_right()
        alone = len(tasks) == 1
        style.label(
            during, shown[counts], shown[label], shown["During training" if alone else task]
        )
        style.step_axis(during, 4)
        style.label(final, shown["final score"], title=shown["At the end"] * alone)
    style.caption(figure, textwrap.fill(shown[_SWEEP_METHOD], round(16 * inches[0])))
    return figure


def _inches(size: Any) -> tuple[float, float]:
    if np.shape(size) != (2,):
        raise UsageError(f"size must be a width and a height in inches, not {size!r}.")
    width, height = (_INCHES.parse("size, in inches,", one) for one in size)
    return width, height


def _draw_variant(during: Axes, final: Axes, row: int, outcome: Outcome, curve: str) -> None:
    turn, place = divmod(row, len(style.COLOURS))
    colour, dashes = style.COLOURS[place], ["-", "--", ":"][turn % 3]
    with suppress(UsageError):  # a run in which no episode has ended has no curve
        steps, values = curves(outcome.histories, curve)
        band = bootstrap_interval(interquartile_mean, values.T)
        during.plot(steps, interquartile_mean(values.T), dashes, color=colour)
        during.fill_between(steps, *band, color=colour, alpha=0.18, lw=0)
    scores = outcome.scores
    final.plot(scores, row - np.linspace(0.1, 0.3, len(scores)), "o", ms=3.5, color=colour)
    interval = bootstrap_interval(interquartile_mean, scores)
    final.plot(interval, [row + 0.1] * 2, dashes, color=colour, lw=3, solid_capstyle="butt")
    final.plot(interquartile_mean(scores), row + 0.1, "|", ms=10, color="black")


def plot_scores(
    values: Sequence[Any],
    scores: Mapping[str, Any],
    x: str,
    y: str = "final score",
    *,
    title: str = "",
) -> style.Picture:
    """Each method's scores [values, seeds]: a dot per seed, and means with 95% intervals."""
    figure, (axes,) = style.panels(height=3.3)
    marks = "o" if isinstance(values[0], str) else "o-"  # nothing lies between two names
    for index, ((name, table), colour) in enumerate(zip(scores.items(), cycle(style.COLOURS))):
        table = np.asarray(table)
        places = np.arange(len(values)) + 0.16 * (index - (len(scores) - 1) / 2)
        beside = places[:, None] + np.linspace(-0.05, 0.05, table.shape[1])
        axes.plot(beside.ravel(), table.ravel(), "o", ms=3, color=colour, alpha=0.4, mew=0)
        mean, low, high = mean_interval(table.T)
        axes.plot(places, mean, marks, ms=4, lw=1.2, color=colour, label=name)
        axes.vlines(places, low, high, color=colour)
    axes.set_xticks(range(len(values)), map(str, values))
    axes.set_xlim(-0.5, len(values) - 0.5)
    style.label(axes, x, y, title or f"{y[:1].upper()}{y[1:]} against {x}")
    style.caption(figure, "Small dots: seeds. Large dots: means. Bars: their 95% intervals.")
    figure.set_figwidth(7.4)
    style.legend_beside(axes)
    return figure
