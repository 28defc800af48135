"""What an environment's wrappers hide: its bounds, its time limit and the rewards that count."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import takewhile
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorRewardWrapper, VectorWrapper
from gymnasium.wrappers import ClipAction, ClipReward, NormalizeReward, TimeLimit, vector

from rlcourse.envs.first_copy import FirstCopy

_TRIED = [-1e6, -10.0, -0.5, 0.0, 0.5, 10.0, 1e6]  # rewards


def layers_of(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, then the environment. A `SyncVectorEnv` is looked into."""
    if isinstance(env, FirstCopy | SyncVectorEnv):
        yield from layers_of(env.vector if isinstance(env, FirstCopy) else env.envs[0])
    else:
        yield env
        if isinstance(env, gymnasium.Wrapper | VectorWrapper):
            yield from layers_of(env.env)


def wrappers_of(env: Any) -> list[Any]:
    return list(layers_of(env))[:-1]


def time_limit(env: gymnasium.Env) -> int | None:
    """The wrappers are asked, since an environment that was made without an id has no spec."""
    limits = [one._max_episode_steps for one in wrappers_of(env) if isinstance(one, TimeLimit)]
    if isinstance(env, FirstCopy) and env.spec and not limits:
        return env.spec.kwargs.get("max_episode_steps", env.spec.max_episode_steps)
    return min(limits, default=None)


def _reward_wrappers(env: gymnasium.Env) -> list[Any]:
    kinds = (gymnasium.RewardWrapper, NormalizeReward, VectorRewardWrapper, vector.NormalizeReward)
    return [layer for layer in wrappers_of(env) if isinstance(layer, kinds)]


def _clips_or_scales(layer: Any) -> bool:
    """Whether it changes rewards by their size alone, and keeps their order and their zero."""
    if isinstance(layer, ClipReward | NormalizeReward | vector.NormalizeReward):
        return True
    try:
        alone = deepcopy(
            layer, {id(env): None for env in [*wrappers_of(layer.env), layer.unwrapped]}
        )
        if isinstance(alone, VectorRewardWrapper):
            paid = alone.rewards(np.array(_TRIED)).tolist()
        else:
            paid = [float(alone.reward(reward)) for reward in _TRIED]
    except Exception:  # it reads the environment's state
        return False
    return paid != _TRIED and paid == sorted(paid) and paid[_TRIED.index(0)] == 0 and any(paid)


def scored_rewards(env: gymnasium.Env) -> str:
    """Which rewards a score adds up, in words. Empty if no reward wrapper changes them."""
    if (meter := meter_of(env)) is not None:
        above = next(layer for layer in wrappers_of(env) if layer.env is meter)
        return f"rewards before {type(above).__name__}"
    changers = _reward_wrappers(env)
    return f"rewards of {type(changers[0]).__name__}" if changers else ""


class Meter(gymnasium.Wrapper):
    """Adds up what the environment pays, beneath the wrappers that clip or scale its rewards.

    Saved runs know it by this name, among their environment's wrappers.
    """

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


class VectorMeter(VectorWrapper):
    """A `Meter` for a vector environment. `paid` is of the last step, and `take` is copy 0's."""

    paid: Any = (0.0,)

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.paid = result[1] + 0  # a copy, since ClipReward writes into it
        return result

    def take(self) -> float:
        return float(self.paid[0])


def meter_of(env: gymnasium.Env) -> Meter | VectorMeter | None:
    """None if a score adds up the rewards that come out."""
    return next((one for one in wrappers_of(env) if isinstance(one, Meter | VectorMeter)), None)


def adapt_wrappers(env: gymnasium.Env) -> None:
    """Undo `ClipAction`'s bounds, and add any `Meter`. What `env` returns stays as it is."""
    for layer in reversed(wrappers_of(env)):
        if isinstance(layer, ClipAction):  # it declares no bounds, and the course clips anyway
            layer.action_space = layer.env.action_space
        if isinstance(layer, vector.ClipAction) and isinstance(env, FirstCopy):
            layer.single_action_space = layer.env.single_action_space
            env.action_space = env.vector.single_action_space
    aids = list(takewhile(_clips_or_scales, _reward_wrappers(env)))
    kind: Any = Meter
    if isinstance(env, FirstCopy):  # whose copies' own wrappers are out of reach
        aids, kind = [one for one in aids if isinstance(one, VectorWrapper)], VectorMeter
    if aids and meter_of(env) is None:
        aids[-1].env = kind(aids[-1].env)
