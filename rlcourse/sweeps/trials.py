"""One run of a sweep: its folder, its score, and the code that trains it in whichever process."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rlcourse._util.files import replacing
from rlcourse.envs.spec import split_kwargs
from rlcourse.runs import storage
from rlcourse.runs.plan import Plan
from rlcourse.runs.run import Run
from rlcourse.sweeps.tasks import is_of_task, name_of

_SCORE = "score.json"


class Score(NamedTuple):
    step: int
    mean_return: float
    cut_off: int | None = None  # episodes that had not ended. None: it was not recorded
    scored: str = ""  # see `Evaluation`

    @classmethod
    def of(cls, run: Run) -> "Score":
        found = run.evaluate()
        return cls(run.step, found.mean, found.cut_off, found.scored)

    @classmethod
    def read(cls, folder: Path) -> "Score | None":
        try:
            return cls(**json.loads((folder / _SCORE).read_bytes()))
        except (OSError, TypeError, ValueError):
            return None


def caveats(scores: Sequence[Score]) -> str:
    """What a reader of these scores must know."""
    count = sum(score.cut_off or 0 for score in scores)
    found = [f"(in the {scored})" for scored in {score.scored for score in scores} if scored]
    return " ".join(found + [f"(episodes cut off before their end: {count})"] * bool(count))


def in_words(varied: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in varied.items()).removeprefix("lesson=")


def variant_of(varied: dict[str, Any]) -> str:
    """The lesson and its hyperparameters, without the task."""
    return in_words({key: value for key, value in varied.items() if not is_of_task(key)})


@dataclass(frozen=True)
class Trial:
    varied: dict[str, Any]  # the lesson's name, and the values of the grid
    seed: int
    folder: Path
    plan: Plan
    kept: dict[str, Any]  # the hyperparameters that come from earlier runs

    @property
    def label(self) -> str:
        """Shared by the trials that differ only in their seed."""
        return in_words(self.varied)

    @property
    def variant(self) -> str:
        return variant_of(self.varied)

    @property
    def env_name(self) -> str:
        return self.varied.get("env") or name_of(self.plan.origin.env)

    @property
    def task(self) -> str:
        """Shared by the trials whose scores can be compared."""
        _, kwargs = split_kwargs(self.plan.origin.env)
        return " ".join([self.env_name, *(f"{k}={v}" for k, v in sorted(kwargs.items()))])

    def score(self) -> Score | None:
        """The stored score, if it is whole and belongs to the checkpoint as it is now."""
        stored = Score.read(self.folder)
        if stored is None or stored.cut_off is None:
            return None
        return stored if stored.step == storage.saved_step(self.folder) else None

    def finish(self) -> Score:
        """Train what remains, and score it."""
        with closing(self.plan.start(self.seed, self.folder, resume=True)) as run:
            for _ in run:
                pass
            score = Score.of(run)
            with replacing(self.folder / _SCORE) as file:
                file.write(json.dumps(score._asdict()).encode())
            return score
