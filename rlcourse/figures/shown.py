"""What a figure needs of a run. Runs draw their own progress, so figures may not import them."""

from typing import Any, Protocol, runtime_checkable

from rlcourse.config import BaseConfig


@runtime_checkable
class ShownRun(Protocol):
    config: BaseConfig
    seed: int
    history: Any
    placement: Any
    changes: list[dict[str, Any]]

    @property
    def step(self) -> int: ...
    @property
    def task(self) -> str: ...
    @property
    def first_settings(self) -> dict[str, Any]: ...
