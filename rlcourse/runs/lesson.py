"""The three things that make a lesson."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rlcourse.agent import BaseAgent
from rlcourse.config import BaseConfig
from rlcourse.data import Progress


class Lesson(NamedTuple):
    Config: type[BaseConfig]
    Agent: Callable[..., BaseAgent]  # (observation_space, action_space, config)
    train: Callable[[Any, Any, Any], Iterator[Progress]]  # (agent, envs, config)
