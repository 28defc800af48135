"""All that a run does with its task: an environment, a game, or a language model's prompts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rlcourse.config import BaseConfig
from rlcourse.envs.spec import EnvSource
from rlcourse.errors import UsageError
from rlcourse.games import Game
from rlcourse.runs.evaluation import Evaluation
from rlcourse.runs.storage import Saved
from rlcourse.text.pairs import PairsTask
from rlcourse.text.tasks import TextTask

Task = EnvSource | TextTask | PairsTask | Game


class OpenTask(ABC):
    noun: str  # what messages call it
    envs: Any  # what the lesson's `train` is handed
    agent_arguments: tuple[Any, ...]  # what its `Agent` takes before the config
    own_settings: Mapping[str, Any] = {}  # hyperparameters that the task decides for itself
    heavy_work = ""  # what a GPU would pay for, if anything
    cannot_train = ""  # why a saved run, which opens all the same, must not train on
    cannot_export = ""  # why its agent has no ONNX file
    spaces: Mapping[str, Any] = {}  # what a saved agent must fit, as JSON
    data: Mapping[str, Any] = {}  # what `saved_in` needs, as JSON

    # Before there is a run.

    @classmethod
    @abstractmethod
    def chosen(cls, config: type[BaseConfig], env: Any, settings: Mapping[str, Any]) -> Task:
        """The task that a call means by `env`, which may be None. Another kind is refused."""

    @classmethod
    def saved_in(cls, saved: Saved) -> Task | None:
        """The task that a saved run holds, or its id. None: it was code, which is never saved."""
        return saved.env

    @classmethod
    def kept_in(cls, folder: Path, settings: Mapping[str, Any]) -> Task | None:
        """The saved run's own copy of the task, if the file that a repeated call names is gone."""
        return None

    @classmethod
    @abstractmethod
    def fingerprint(cls, env: Any) -> dict[str, Any]:
        """See `fingerprints.of_env`."""

    @classmethod
    def refuse_unknown(cls, config: type[BaseConfig], name: str) -> None:
        """Refuse a misspelt name, without starting a run."""
        cls.chosen(config, name, {})

    # In a run.

    @abstractmethod
    def __init__(self, env: Any, config: Any, seed: int, saved: Saved | None) -> None: ...

    @abstractmethod
    def refuse_if_too_large(self, config: Any, on_cpu: bool) -> None: ...

    @abstractmethod
    def act(
        self, agent: Any, config: Any, observation: Any, info: Any, memory: Any, greedy: bool
    ) -> tuple[Any, Any]:
        """An action in the task's own form, and the agent's memory after it."""

    @abstractmethod
    def evaluate(
        self, agent: Any, config: Any, episodes: int, seed: int, greedy: bool, max_steps: int | None
    ) -> Evaluation: ...

    def export(self, agent: Any, player: Callable[[], Any], path: Path) -> None:
        raise UsageError(self.cannot_export)

    def make_ready(self, reset: bool, seed: Callable[[], int]) -> bool:
        """Before each update. True if the task had been closed, and was opened with `seed()`."""
        if reset:
            self.envs.reset()
        return False

    def configure(self, config: Any) -> None:  # noqa: B027
        """Take note of changed hyperparameters."""

    def end_processes(self) -> None:  # noqa: B027
        """Training has ended for now. `make_ready` starts them again."""

    def save_beside(self, agent: Any, folder: Path) -> None:  # noqa: B027
        """Add files for other programs to a saved run."""

    def close(self) -> None:
        self.envs.close()
