"""What a sweep found: a table, a CSV file and a figure."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcourse._util.files import as_csv, replacing, unless_held
from rlcourse._util.tables import as_table
from rlcourse.envs.spec import id_of, split_kwargs
from rlcourse.errors import UsageError
from rlcourse.runs import storage
from rlcourse.runs.loading import load
from rlcourse.runs.run import Run
from rlcourse.sweeps import tables, tasks
from rlcourse.sweeps.statistics import Outcome, bootstrap_interval, interquartile_mean
from rlcourse.sweeps.trials import Score, Trial, caveats

_FEWEST_FOR_AN_INTERVAL = 3
_ERROR = "error.txt"


class Sweep:
    """`scores` has each variant's final scores, and `failures` what went wrong, by folder."""

    def __init__(self, folder: Path, outcomes: Sequence[tuple[Trial, Score | str]]) -> None:
        self.folder, self._outcomes = folder, outcomes
        self.failures = {trial.folder: text for trial, text in outcomes if isinstance(text, str)}
        self.finished = [(trial, score) for trial, score in outcomes if isinstance(score, Score)]
        self.scores: dict[str, list[float]] = {}
        for trial, score in self.finished:
            self.scores.setdefault(trial.label, []).append(score.mean_return)

    @staticmethod
    def line(trial: Trial, outcome: Score | str) -> str:
        if isinstance(outcome, str):
            return f"{trial.label}, seed {trial.seed}: failed. {_first_line(outcome)}"
        score = f"{outcome.mean_return:.4g} {caveats([outcome])}"
        return f"{trial.label}, seed {trial.seed}: {score.strip()}"

    def _of(self, label: str) -> list[tuple[Trial, Score]]:
        return [(trial, score) for trial, score in self.finished if trial.label == label]

    @property
    def tasks(self) -> dict[str, "Sweep"]:
        """The part of the sweep on each task. Only within one can scores be compared."""
        parts: dict[str, list[tuple[Trial, Score | str]]] = {}
        for trial, outcome in self._outcomes:
            parts.setdefault(trial.task, []).append((trial, outcome))
        return {task: Sweep(self.folder, outcomes) for task, outcomes in parts.items()}

    def best(self) -> Run:
        """The best run of the variant with the highest interquartile mean.

        Its score was the reason for choosing it, so measure it again on other starts.
        """
        if len(names := list(self.tasks)) > 1:
            raise UsageError(
                "Scores on different tasks cannot be compared. Choose one of "
                f"{names}, as in result.tasks[{names[0]!r}].best()."
            )
        self._require_a_score()
        label = max(self.scores, key=lambda label: interquartile_mean(self.scores[label]))
        trial, _ = max(self._of(label), key=lambda pair: pair[1].mean_return)
        return load(trial.folder, env=trial.plan.origin.env, lesson=trial.plan.origin.lesson)

    def outcomes(self) -> dict[str, Outcome]:
        return {
            label: Outcome([storage.read_history(t.folder) for t, _ in self._of(label)], scores)
            for label, scores in self.scores.items()
        }

    def plot(
        self, *others: "Sweep", labels: tables.Labels = None, size: Sequence[float] | None = None
    ) -> Any:
        """Each variant's interquartile mean with its interval, during training and at the end.

        Each task has its own row. `labels` replaces any text in it, and `size` is in inches.
        """
        from rlcourse.display.comparisons import plot_sweep  # plotting is slow to import

        rows: dict[str, dict[str, Outcome]] = {}
        for one in (self, *others):
            one._require_a_score()
            trials = {trial.label: trial for trial, _ in one.finished}
            for label, outcome in one.outcomes().items():
                row, name = rows.setdefault(trials[label].task, {}), trials[label].variant
                while name in row:
                    name += f" ({one.folder.name})"
                row[name] = outcome
        config = self._outcomes[0][0].plan.config
        return plot_sweep(rows, config.counts, *config.main_curve(), labels=labels, size=size)

    def to_dataframe(self) -> Any:
        """A row for each variant on each task, with its varied values and unrounded figures."""
        summaries = self._summaries()
        names = dict.fromkeys(name for trial, _ in summaries for name in trial.varied)
        return tables.as_dataframe([names | trial.varied | row for trial, row in summaries])

    def to_markdown(self, labels: tables.Labels = None) -> str:
        """`labels` replaces the names of variants, tasks or columns."""
        return tables.as_markdown(self._table(labels, notes=True))

    def to_latex(self, labels: tables.Labels = None) -> str:
        """As `to_markdown`. The document needs the package booktabs."""
        return tables.as_latex(self._table(labels, notes=True))

    def _summaries(self) -> list[tuple[Trial, dict[str, Any]]]:
        found = []
        for label, trial in {trial.label: trial for trial, _ in self._outcomes}.items():
            scores = self.scores.get(label, [])
            failed = sum(one.label == label for one, _ in self._outcomes) - len(scores)
            row = {
                "task": trial.task,
                "variant": trial.variant,
                "runs": len(scores),
                "failed": failed,
            }
            notes = caveats([score for _, score in self._of(label)])
            found.append((trial, row | _figures(scores) | {"notes": notes}))
        return found

    def _table(self, labels: tables.Labels = None, *, notes: bool = False) -> list[list[str]]:
        rows = [_cells(row) for _, row in self._summaries()]
        hidden = {
            "task": len(self.tasks) == 1,
            "notes": not (notes and any(x["notes"] for x in rows)),
        }
        head = [name for name in rows[0] if not hidden.get(name)]
        variants = list(dict.fromkeys(row["variant"] for row in rows))
        shown = tables.renaming(labels, variants, [*self.tasks, *head])
        for row in rows:
            row.update(task=shown[row["task"]], variant=shown[row["variant"]])
        return [[shown[name] for name in head], *([row[name] for name in head] for row in rows)]

    def save(self) -> None:
        """Write results.csv, results.png, and an error.txt for each run that failed."""
        with storage.explained(self.folder):
            for trial, outcome in self._outcomes:
                trial.folder.mkdir(parents=True, exist_ok=True)
                (trial.folder / _ERROR).unlink(missing_ok=True)
                if isinstance(outcome, str):
                    (trial.folder / _ERROR).write_text(outcome, encoding="utf-8")
            with unless_held(table := self.folder / "results.csv"), replacing(table) as file:
                file.write(as_csv(self._rows()).encode())
            (figure := self.folder / "results.png").unlink(missing_ok=True)
            if self.scores:
                with replacing(figure) as file:
                    file.write(self.plot().png())

    def _rows(self) -> list[list[Any]]:
        """One for each run in the folder, whichever call made it."""
        runs = {}
        for trial, _ in self._outcomes:
            env, kwargs = split_kwargs(trial.plan.origin.env)
            task = {"env": trial.varied.get("env") or id_of(env) or ""} | tasks.columns(kwargs)
            runs[trial.folder] = trial.varied, task, vars(trial.plan.config)
        for folder in sorted(set(tasks.run_folders(self.folder)) - runs.keys()):
            with suppress(UsageError):  # it failed before it was first saved
                runs[folder] = self._described(folder)
        names = dict.fromkeys(name for varied, *_ in runs.values() for name in varied)
        firsts: dict[Any, Any] = {}  # and whatever else differs among tasks, or one lesson's runs
        _, usual, _ = next(iter(runs.values()))
        for varied, task, settings in runs.values():
            names |= {name: None for name in usual | task if usual.get(name) != task.get(name)}
            first = firsts.setdefault(varied["lesson"], settings)
            names |= {name: None for name, v in settings.items() if first.get(name, v) != v}
        rows: list[list[Any]] = [[*names, "seed", "score", "cut_off", "scored", "error", "folder"]]
        for folder, (varied, task, settings) in runs.items():
            values = settings | task | {"lesson": varied["lesson"]}
            row = [*(values.get(name, "") for name in names), folder.name.removeprefix("seed=")]
            if (folder / _ERROR).exists():
                row += ["", "", "", _first_line((folder / _ERROR).read_text(encoding="utf-8"))]
            else:
                row += [*(Score.read(folder) or [""] * 4)[1:], ""]
            rows.append([*row, folder.relative_to(self.folder).as_posix()])
        return rows

    def _described(self, folder: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """Of another call's run: what was varied, its task, and its hyperparameters."""
        saved = storage.read_settings(folder)
        *levels, variant, _ = folder.relative_to(self.folder).parts
        lesson, *named = re.split(f"_({'|'.join(saved['settings'])})=", variant)
        varied = dict(level.partition("=")[::2] for level in levels)
        env = saved["env"] or varied.get("env", "")
        task = {"env": env} | tasks.columns(saved["env_kwargs"])
        names = [*(name for name in task if name in varied), *named[::2]]
        return dict.fromkeys(names) | {"lesson": lesson}, task, saved["settings"]

    def __repr__(self) -> str:
        notes = [
            f"{trial.label} {row['notes']}" for trial, row in self._summaries() if row["notes"]
        ]
        failed = [self.line(trial, text) for trial, text in self._outcomes if isinstance(text, str)]
        caution = ["Failed runs are left out of the figures, which flatters their variant."]
        kept = {
            f"{trial.label} has {name}={value}, as in its saved runs.": None
            for trial, _ in self._outcomes
            for name, value in trial.kept.items()
        }
        return "\n".join([as_table(self._table()), *notes, *kept, *failed, *caution * bool(failed)])

    def _require_a_score(self) -> None:
        if not self.scores:
            raise UsageError("Every run of this sweep failed. Its failures attribute says why.")


def _figures(scores: list[float]) -> dict[str, Any]:
    """NaN where there are too few scores."""
    low = high = math.nan
    if len(scores) >= _FEWEST_FOR_AN_INTERVAL:
        low, high = bootstrap_interval(interquartile_mean, scores)
    scores = scores or [math.nan]
    found = {"iqm": interquartile_mean(scores), "iqm_low": low, "iqm_high": high}
    return found | {"lowest": min(scores), "highest": max(scores)}


def _cells(row: dict[str, Any]) -> dict[str, str]:
    """A summary as the tables write it."""
    runs, interval = row["runs"], f"{_number(row['iqm_low'])} to {_number(row['iqm_high'])}"
    return {
        "task": row["task"],
        "variant": row["variant"],
        "runs": f"{runs} of {runs + row['failed']}" if row["failed"] else str(runs),
        "IQM": _number(row["iqm"]),
        "95% interval": "too few runs" * bool(runs) if math.isnan(row["iqm_low"]) else interval,
        "lowest": _number(row["lowest"]),
        "highest": _number(row["highest"]),
        "notes": row["notes"],
    }


def _number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _first_line(text: str) -> str:
    return text.partition("\n")[0][:300]
