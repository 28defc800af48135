"""Showing a blocking run: a live figure in a notebook, a bar anywhere else."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from tqdm import tqdm

from rlcourse.figures.shown import ShownRun

Refresh = Callable[[], None]


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and getattr(ipython.get_ipython(), "kernel", None) is not None


def watcher(run: ShownRun, goal: int, shown: bool) -> AbstractContextManager[Refresh]:
    """A context that gives a function to call after each update."""
    if not shown:
        return nullcontext(lambda: None)
    if in_notebook():
        from rlcourse.figures.live import live_figure  # plotting is slow to import

        print(run.placement)
        return live_figure(run, goal)
    print(run.placement, file=sys.stderr)
    return _bar(run, goal)


@contextmanager
def _bar(run: ShownRun, goal: int) -> Iterator[Refresh]:
    with tqdm(
        desc=f"{run.config.lesson} on {run.task}",
        initial=run.step,
        total=max(goal, run.step),
        unit=" steps",
        unit_scale=True,
        mininterval=0.1 if sys.stderr.isatty() else 5.0,  # a log file wants few lines
    ) as bar:

        def refresh() -> None:
            if not math.isnan(recent := run.history.recent_return):
                bar.set_postfix_str(f"return {recent:.1f}", refresh=False)
            bar.update(min(run.step, goal) - bar.n)

        yield refresh
