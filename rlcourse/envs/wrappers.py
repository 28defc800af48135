"""Seeing through a task's wrappers, to its own bounds and its own rewards."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.wrappers import ClipAction, NormalizeReward


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    """The wrappers, from the outside in."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def reward_wrappers(env: gymnasium.Env) -> list[gymnasium.Wrapper]:
    kinds = (gymnasium.RewardWrapper, NormalizeReward)
    return [layer for layer in layers(env) if isinstance(layer, kinds)]


class Meter(gymnasium.Wrapper):
    """Adds up what the task pays, beneath the wrappers that change its rewards."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._paid = 0.0

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        reward: Any = result[1]
        self._paid += float(reward.item() if hasattr(reward, "item") else reward)
        return result

    def take(self) -> float:
        """The sum since the last call."""
        paid, self._paid = self._paid, 0.0
        return paid


def meter_of(env: gymnasium.Env) -> Meter | None:
    """None if the rewards that come out are the task's own."""
    return next((layer for layer in layers(env) if isinstance(layer, Meter)), None)


def see_through(env: gymnasium.Env) -> None:
    """What `reset` and `step` return stays as it is."""
    for layer in reversed(list(layers(env))):
        if isinstance(layer, ClipAction):  # it declares no bounds, and the course clips anyway
            layer.action_space = layer.env.action_space
    if (changers := reward_wrappers(env)) and meter_of(env) is None:
        changers[-1].env = Meter(changers[-1].env)
