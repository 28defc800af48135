"""What a sweep found: a table, a CSV file and a figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlcourse._util.files import as_csv, replacing, unless_held
from rlcourse._util.tables import as_table
from rlcourse.errors import UsageError
from rlcourse.runs import storage
from rlcourse.runs.api import load
from rlcourse.runs.run import Run
from rlcourse.sweeps.statistics import Outcome, bootstrap_interval, interquartile_mean
from rlcourse.sweeps.trials import Trial

_FEWEST_FOR_AN_INTERVAL = 3


class Sweep:
    """`scores` has each variant's final scores, and `failures` what went wrong, by folder."""

    def __init__(self, folder: Path, outcomes: Sequence[tuple[Trial, float | str]]) -> None:
        self.folder, self._outcomes = folder, outcomes
        self.failures = {trial.folder: text for trial, text in outcomes if isinstance(text, str)}
        self._finished: dict[str, list[tuple[float, Trial]]] = {t.label: [] for t, _ in outcomes}
        for trial, score in outcomes:
            if not isinstance(score, str):
                self._finished[trial.label].append((score, trial))
        self.scores = {
            label: [score for score, _ in runs] for label, runs in self._finished.items() if runs
        }

    @staticmethod
    def news(trial: Trial, outcome: float | str) -> str:
        text = f"failed. {_first_line(outcome)}" if isinstance(outcome, str) else f"{outcome:.4g}"
        return f"{trial.label}, seed {trial.seed}: {text}"

    def best(self) -> Run:
        """The best run of the variant with the highest interquartile mean.

        Its score was the reason for choosing it, so measure it again on other starts.
        """
        self._require_a_score()
        label = max(self.scores, key=lambda label: interquartile_mean(self.scores[label]))
        _, trial = max(self._finished[label], key=lambda pair: pair[0])
        return load(trial.folder, env=trial.env, lesson=trial.lesson)

    def outcomes(self) -> dict[str, Outcome]:
        return {
            label: Outcome(
                [storage.read_history(t.folder) for _, t in self._finished[label]], scores
            )
            for label, scores in self.scores.items()
        }

    def plot(self, *others: "Sweep") -> Any:
        """Each variant's interquartile mean with its interval, during training and at the end."""
        from rlcourse.sweeps.figures import plot_sweep  # plotting is slow to import

        outcomes: dict[str, Outcome] = {}
        for one in (self, *others):
            one._require_a_score()
            for label, outcome in one.outcomes().items():
                outcomes[f"{label} ({one.folder.name})" if label in outcomes else label] = outcome
        config = self._outcomes[0][0].config
        return plot_sweep(outcomes, config.counts, *config.main_curve())

    def save(self) -> None:
        """Write results.csv, results.png, and an error.txt for each run that failed."""
        rows: list[list[Any]] = [[*self._outcomes[0][0].varied, "seed", "score", "error", "folder"]]
        files = {}
        for trial, outcome in self._outcomes:
            cells = ["", _first_line(outcome)] if isinstance(outcome, str) else [outcome, ""]
            place = trial.folder.relative_to(self.folder).as_posix()
            rows.append([*trial.varied.values(), trial.seed, *cells, place])
        files[self.folder / "results.csv"] = as_csv(rows).encode()
        files |= {folder / "error.txt": text.encode() for folder, text in self.failures.items()}
        if self.scores:
            files[self.folder / "results.png"] = self.plot().png()
        try:
            if not self.scores:  # an earlier call's figure would pass for this one's
                (self.folder / "results.png").unlink(missing_ok=True)
            for trial, _ in self._outcomes:
                if trial.folder.is_dir():
                    (trial.folder / "error.txt").unlink(missing_ok=True)
            for path, content in files.items():
                if path.parent.is_dir():
                    with unless_held(path), replacing(path) as file:
                        file.write(content)
        except OSError as error:
            raise UsageError(f"Cannot save in {self.folder}: {error.strerror or error}.") from None

    def __repr__(self) -> str:
        rows: list[list[Any]] = [["variant", "runs", "IQM", "95% interval", "lowest", "highest"]]
        for label, finished in self._finished.items():
            planned = sum(trial.label == label for trial, _ in self._outcomes)
            runs = f"{len(finished)} of {planned}" if len(finished) < planned else planned
            rows.append([label, runs, *_summary(self.scores.get(label, []))])
        failed = [self.news(trial, text) for trial, text in self._outcomes if isinstance(text, str)]
        caution = ["Failed runs are left out of the figures, which flatters their variant."]
        kept = {
            f"{trial.label} has {name}={value}, as in its saved runs.": None
            for trial, _ in self._outcomes
            for name, value in trial.kept.items()
        }
        return "\n".join([as_table(rows), *kept, *failed, *caution * bool(failed)])

    def _require_a_score(self) -> None:
        if not self.scores:
            raise UsageError("Every run of this sweep failed. Its failures attribute says why.")


def _summary(scores: list[float]) -> list[str]:
    if not scores:
        return [""] * 4
    interval = "too few runs"
    if len(scores) >= _FEWEST_FOR_AN_INTERVAL:
        interval = "{:.4g} to {:.4g}".format(*bootstrap_interval(interquartile_mean, scores))
    middle, low, high = (f"{f(scores):.4g}" for f in (interquartile_mean, np.min, np.max))
    return [middle, interval, low, high]


def _first_line(text: str) -> str:
    return text.partition("\n")[0][:300]
