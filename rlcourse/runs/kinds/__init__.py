"""The kinds of task. A lesson's Config names its own in `task_kind`."""

from rlcourse.config import BaseConfig
from rlcourse.runs.kinds.base import OpenTask, Task
from rlcourse.runs.kinds.environments import OpenEnvironments
from rlcourse.runs.kinds.games import OpenGame
from rlcourse.runs.kinds.text import OpenText

__all__ = ["OpenTask", "Task", "kind_of"]
_KINDS: dict[str, type[OpenTask]] = {
    "gymnasium": OpenEnvironments,
    "text": OpenText,
    "game": OpenGame,
}


def kind_of(config: type[BaseConfig] | BaseConfig) -> type[OpenTask]:
    return _KINDS[config.task_kind]
