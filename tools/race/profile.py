"""Where the course's side of each race spends its time."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from typing import Any
from unittest.mock import patch

import rlcourse
from rlcourse.envs import Envs
from rlcourse.optim import Adam


def shares(lesson: str, task: str) -> dict[str, float]:
    """By stopwatch, since a profiler would inflate the many small Python calls."""
    spent: dict[str, float] = defaultdict(float)

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            began = time.perf_counter()
            result = function(*arguments, **keywords)
            spent[name] += time.perf_counter() - began
            return result

        return call

    module = import_module(f"rlcourse.lessons.{lesson}")
    owners = {"step": Envs, "collect": module, "update": module}
    with ExitStack() as stack:
        for name, owner in (owners | {"minimize": Adam, "gradients": Adam}).items():
            stack.enter_context(patch.object(owner, name, timed(name, getattr(owner, name))))
        total = rlcourse.train(lesson, task, progress=False, device="cpu").history.seconds
    parts = {
        "Task": spent["step"],
        "Acting": spent["collect"] - spent["step"],
        "Targets and losses": spent["update"] - spent["minimize"],
        "Backward pass": spent["gradients"],
        "Adam": spent["minimize"] - spent["gradients"],
        "Other": total - spent["collect"] - spent["update"],
    }
    return {name: seconds / total for name, seconds in parts.items()}
