"""The one look that all figures share, and how they are shown and saved."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import EngFormatter, MaxNLocator
from PIL import Image

from rlcourse._util.files import replacing_for_user
from rlcourse.errors import UsageError

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
# Their black is grey here, so that it also shows on a dark page.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
COLOURS = (BLUE, ORANGE, GREEN, RED, "#CC79A7", "#56B4E9", "#767676")
GREY = "#9A9A9A"
FONT_SIZE = 9


class Picture(Figure):
    """A figure that a notebook shows when it is a cell's last value."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._agg = FigureCanvasAgg(self)

    def png(self, compression: int = 6) -> bytes:
        self._agg.draw()
        image = Image.fromarray(np.asarray(self._agg.buffer_rgba())).convert("RGB")
        image.save(file := io.BytesIO(), "png", compress_level=compression)
        return file.getvalue()

    def save(self, path: str | PathLike[str]) -> None:
        kind = file_kind(path, ("png", "pdf", "svg"))
        with replacing_for_user(Path(path).expanduser()) as file:
            self.savefig(file, format=kind)

    def _repr_png_(self) -> bytes:
        return self.png()


def file_kind(path: str | PathLike[str], kinds: tuple[str, ...]) -> str:
    if (kind := Path(path).suffix[1:].lower()) not in kinds:
        raise UsageError(f"Cannot save this picture as {path}. Use .{' or .'.join(kinds)}.")
    return kind


def panels(columns: int = 1, height: float = 3.2, **options: Any) -> tuple[Picture, list[Axes]]:
    """A row of axes."""
    width = 8.8 if columns > 1 else 5.6
    figure = Picture(figsize=(width, height), dpi=100, layout="constrained", facecolor="white")
    return figure, [
        dress(axes) for axes in figure.subplots(1, columns, squeeze=False, **options)[0]
    ]


def dress(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=FONT_SIZE - 1, length=2)
    axes.grid(color="#E8E8E8", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.set_prop_cycle(color=COLOURS)
    return axes


def label(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    """Name the axes. A dollar sign in a user's task or metric name stays a dollar sign."""
    axes.set_xlabel(x, fontsize=FONT_SIZE, parse_math=False)
    axes.set_ylabel(y, fontsize=FONT_SIZE, parse_math=False)
    axes.set_title(title, fontsize=FONT_SIZE + 1, parse_math=False, y=1.0)


def caption(figure: Figure, text: str) -> None:
    """How a figure was made, below it."""
    figure.supxlabel(text, fontsize=FONT_SIZE - 1, parse_math=False)


def in_words(metric: str) -> str:
    """A metric's name as the lessons' prose writes it."""
    return " ".join(
        word.upper() if word in ("kl", "q", "td") else word for word in metric.split("_")
    )


def legend(axes: Axes, where: Any = "best") -> None:
    as_typed(axes.legend(loc=where, fontsize=FONT_SIZE - 1, framealpha=0.85, edgecolor="none"))


def legend_beside(axes: Axes) -> None:
    box = axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=FONT_SIZE)
    as_typed(box)


def as_typed(box: Legend) -> None:
    """Keep the dollar signs in a legend from being read as maths."""
    for text in box.get_texts():
        text.set_parse_math(False)


def step_axis(axes: Axes, ticks: int = 5) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def colour_bar(shading: Any, name: str = "", shrink: float = 0.85) -> None:
    bar = shading.figure.colorbar(shading, ax=shading.axes, shrink=shrink)
    bar.set_label(name, fontsize=FONT_SIZE)
    bar.ax.tick_params(labelsize=FONT_SIZE - 1)
