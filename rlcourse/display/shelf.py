"""The runs that a dashboard keeps, and their table."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from rlcourse.envs.tasks import EnvSource
from rlcourse.figures.labels import labels
from rlcourse.figures.style import COLOURS
from rlcourse.runs.run import Run


@dataclass(eq=False)
class Entry:
    run: Run
    number: int  # from 1, among the runs of its task
    score: float | None = None
    cleared: bool = False
    failed: bool = False
    inherited: bool = False  # from an earlier panel, since when the notebook's code may be new

    @property
    def colour(self) -> str:
        return COLOURS[(self.number - 1) % len(COLOURS)]

    @property
    def unfinished(self) -> bool:
        return self.run.step < self.run.config.total_steps

    @property
    def ending(self) -> str:
        return "failed" if self.failed else "stopped" if self.unfinished else "finished"


class Shelf:
    """It never lets go of a run."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def add(self, run: Run) -> Entry:
        for entry in self.entries:
            if entry.run is run:
                entry.cleared = False
                return entry
        earlier = sum(entry.run.env == run.env for entry in self.entries)
        self.entries.append(Entry(run, earlier + 1))
        return self.entries[-1]

    def of(self, env: EnvSource, cleared: bool = False) -> list[Entry]:
        return [one for one in self.entries if one.run.env == env and one.cleared == cleared]


def drawn(entries: Sequence[Entry], *wanted: Entry | None) -> list[Entry]:
    """The latest run of each colour, unless a `wanted` one has it. The last wanted comes last."""
    by_colour: dict[str, Entry] = {}
    for entry in filter(None, [*entries, *wanted]):
        by_colour.pop(entry.colour, None)
        by_colour[entry.colour] = entry
    return list(by_colour.values())


def table(
    entries: Sequence[Entry], in_figure: Sequence[Entry], active: Entry | None, state: str
) -> str:
    """The figure's legend, with scores, newest first."""
    if not entries:
        return ""
    rows = []
    for entry, label in zip(entries, labels([entry.run for entry in entries]), strict=True):
        mark = "■" if entry in in_figure else "□"
        notes = [] if entry in in_figure else ["not drawn"]
        if entry is active:
            notes.append(state)
        elif entry.ending != "finished":
            notes.append(f"{entry.ending} at {entry.run.step:,}")
        note = f" <i>({', '.join(notes)})</i>" if notes else ""
        score = "" if entry.score is None else f"{entry.score:.1f}"
        rows.append(
            f'<tr><td><span style="color:{entry.colour}">{mark}</span>&nbsp;{entry.number}</td>'
            f"<td>{html.escape(label)}{note}</td><td>{score}</td></tr>"
        )
    head = '<tr><th>run</th><th colspan="2">greedy score, 20 episodes</th></tr>'
    return f"<table>{head}{''.join(reversed(rows))}</table>"
