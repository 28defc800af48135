"""Finding a lesson by name."""

from importlib import import_module
from inspect import isgeneratorfunction
from typing import Any

from rlcourse.config import BaseConfig
from rlcourse.errors import UsageError, unknown
from rlcourse.runs.lesson import Lesson

LESSONS = (
    "reinforce",
    "a2c",
    "ppo",
    "sil",
    "sac",
    "discrete_sac",
    "bc",
    "sqil",
    "dsac",
    "a3c",
    "impala",
)
NOTEBOOKS = (*LESSONS, "debugging", "your_own_task")  # the last two add no algorithm
LessonSource = str | tuple[Any, Any, Any]


def find_lesson(source: LessonSource) -> Lesson:
    """The lesson of that name, or a notebook's live (Config, Agent, train)."""
    if isinstance(source, str):
        if source not in LESSONS:
            raise unknown("lesson", source, LESSONS)
        module = import_module(f"rlcourse.lessons.{source}")
        return Lesson(module.Config, module.Agent, module.train)
    if isinstance(source, tuple | list) and len(source) == 3:
        config, agent, train = source
        if isinstance(config, type) and issubclass(config, BaseConfig) and callable(agent):
            if not isgeneratorfunction(train):
                raise UsageError("train must be a generator: yield a Progress after each update.")
            return Lesson(config, agent, train)
    raise UsageError(
        f"A lesson is one of {', '.join(LESSONS)}, or the tuple (Config, Agent, train), "
        f"not {source!r}."
    )


def default_task(config: type[BaseConfig]) -> str:
    """The task that a lesson trains on when none is named: that of its first preset."""
    return next(iter(config.presets), "CartPole-v1")
