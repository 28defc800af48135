"""The suite's tasks. Each takes a number or a choice as its action, and comes with a good rule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

_CHOICES = 5  # pushes, spread evenly from -1 to 1


@dataclass
class Line(gymnasium.Env[Any, Any]):
    """A point on a line, moved by gusts and pushes. A step costs its squared distance from 0."""

    continuous: bool
    length: int = 25
    scale: float = 1.0
    shift: float = 0.0
    distorted: bool = False  # seen as a tiny change in a large number, beside loud noise

    def __post_init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (1 + self.distorted,))
        self.action_space = (
            spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(_CHOICES)
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.place, self.time = self.start(), 0
        return self.seen(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        push = float(action[0]) if self.continuous else 2 * action / (_CHOICES - 1) - 1
        reward, ended = self.move(push)
        self.time += 1
        return self.seen(), self.scale * reward + self.shift, ended, self.time == self.length, {}

    def start(self) -> float:
        return 2 * self.np_random.random() - 1

    def move(self, push: float) -> tuple[float, bool]:
        cost, gust = self.place**2, 0.2 * self.np_random.random() - 0.1
        self.place = min(max(self.place + 0.25 * push + gust, -2), 2)
        return -cost, False

    def seen(self) -> np.ndarray:
        if self.distorted:
            return np.array([5 + 0.001 * self.place, 1000 * self.np_random.random()], np.float32)
        return np.array([self.place], np.float32)

    def good_push(self, place: float) -> float:
        return min(max(-4 * place, -1), 1)

    def rule(self, seen: np.ndarray) -> Any:
        push = self.good_push(1000 * (seen[0] - 5) if self.distorted else seen[0])
        return [push] if self.continuous else round((push + 1) / 2 * (_CHOICES - 1))


class Aim(Line):
    """One step. The best push lies inside the range, and a miss costs its square."""

    def move(self, push: float) -> tuple[float, bool]:
        return -((push - self.good_push(self.place)) ** 2), True

    def good_push(self, place: float) -> float:
        return 0.4 + 0.3 * place


class Corridor(Line):
    """Only the far end pays. Random pushes get there in a few episodes of a hundred."""

    def start(self) -> float:
        return 0.0

    def move(self, push: float) -> tuple[float, bool]:
        super().move(push)
        return float(self.place > 1.7), self.place > 1.7

    def good_push(self, place: float) -> float:
        return 1.0


class Swing(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Acrobot, where every reward is negative. Made by a function, it gets no preset."""

    def __init__(self, continuous: bool) -> None:
        super().__init__(gymnasium.make("Acrobot-v1", disable_env_checker=True))

    def rule(self, seen: np.ndarray) -> int:
        return 2 * int(seen[5] > seen[4])


class Task(NamedTuple):
    make: Callable[[bool], Any]  # given whether the actions are to be continuous
    imitated: bool = False  # it differs in something that an imitator can see
    kinds: tuple[type, ...] = (spaces.Box, spaces.Discrete)  # a lesson gets the first that it takes


TASKS = {
    "Plain": Task(Line, imitated=True),
    "Rewards × 0.01": Task(partial(Line, scale=0.01)),
    "Rewards × 100": Task(partial(Line, scale=100)),
    "Rewards + 10": Task(partial(Line, shift=10)),
    "Sparse": Task(Corridor, kinds=(spaces.Discrete, spaces.Box)),
    "Bad observations": Task(partial(Line, distorted=True), imitated=True),
    "One step": Task(Aim, imitated=True),
    "1,000 steps": Task(partial(Line, length=1000), imitated=True),
    "Acrobot": Task(Swing, kinds=(spaces.Discrete,)),
}
