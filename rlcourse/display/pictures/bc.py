"""Pictures for lesson 06, which the next two lessons use too."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rlcourse.display import style


def phase_points(observations: Any) -> tuple[np.ndarray, np.ndarray]:
    """Pendulum's angle from upright, and its speed."""
    cos, sin, speed = np.asarray(observations).T
    return np.arctan2(sin, cos), speed


def phase_plane(axes: Axes, title: str = "") -> None:
    axes.set(xlim=(-np.pi, np.pi), ylim=(-8.3, 8.3))
    axes.set_xticks([-np.pi, 0, np.pi], ["down", "upright", "down"])
    style.label(axes, "angle", "angular speed", title)


def drifting(demonstrated: Any, paths: Sequence[Any], drifts: Sequence[Any]) -> style.Picture:
    """Rollouts [T, 3] over the demonstrated states, and each one's distance from them [T]."""
    figure, (left, right) = style.panels(2, height=3.4)
    left.plot(*phase_points(demonstrated), "o", ms=6, color="#C4C4C4", label="demonstrated")
    for number, (path, drift) in enumerate(zip(paths, drifts, strict=True)):
        angles, speeds = phase_points(path)
        wraps = np.flatnonzero(np.abs(np.diff(angles)) > np.pi) + 1
        broken = (np.insert(part, wraps, np.nan) for part in (angles, speeds))
        left.plot(*broken, lw=0.8, color=style.BLUE, label=None if number else "the clone")
        left.plot(angles[0], speeds[0], "o", ms=4, color="black", label=None if number else "start")
        right.plot(drift, lw=0.8, color=style.BLUE)
    phase_plane(left)
    style.legend(left, "upper center")
    right.set_ylim(-0.05, max(1.0, 1.05 * max(float(max(drift)) for drift in drifts)))
    style.label(right, "step", "distance from the demonstrations")
    return figure
