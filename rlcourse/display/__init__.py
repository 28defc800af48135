"""What a notebook shows: figures, sliders, replays and the dashboard."""

from rlcourse.display.dashboard import dashboard
from rlcourse.display.episodes import replay, stored_replay
from rlcourse.display.opponent import play_against
from rlcourse.display.sliders import explore
from rlcourse.figures.chart import plot
from rlcourse.sweeps.figures import plot_comparison, plot_scores

__all__ = [
    "dashboard",
    "explore",
    "play_against",
    "plot",
    "plot_comparison",
    "plot_scores",
    "replay",
    "stored_replay",
]
