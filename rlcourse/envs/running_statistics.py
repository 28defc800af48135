"""Finding out whether a wrapper keeps running statistics, without playing its environment."""

import re
import warnings
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from rlcourse.envs.wrappers import wrappers_of

_HOLD_A_FUNCTION = (wrappers.TransformObservation, wrappers.TransformReward)
_PLAIN_STEPS = (gymnasium.ObservationWrapper.step, gymnasium.RewardWrapper.step)
_STATISTIC = re.compile("mean|avg|average|var|std|rms|norm|stat(s|istic)|scale|min|max|^_?mu$")


class _StubEnv(gymnasium.Env):
    """Stands in for the environment. Its observations follow from `seen`, and it pays `paid`."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.observation_space = deepcopy(env.observation_space)
        self.action_space = deepcopy(env.action_space)
        self.seen, self.paid = 0, 1.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=0)
        self.observation_space.seed(self.seen)
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> Any:
        return self.observation_space.sample(), self.paid, False, False, {}


def running_statistics(layer: gymnasium.Wrapper) -> str | None:
    """Which of "observations" and "rewards" depend on those of earlier episodes, if either."""
    if isinstance(layer, wrappers.NormalizeObservation | wrappers.vector.NormalizeObservation):
        return "observations" if layer.update_running_mean else None
    if isinstance(layer, wrappers.NormalizeReward | wrappers.vector.NormalizeReward):
        return "rewards" if layer.update_running_mean else None
    if not _worth_a_trial(layer):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            usual = _after(layer, seen=1, paid=1.0)
            if _after(layer, seen=1, paid=1.0) != usual:  # it adds noise
                return None
            if _after(layer, seen=2, paid=1.0)[0] != usual[0]:
                return "observations"
            return "rewards" if _after(layer, seen=1, paid=5.0)[1] != usual[1] else None
    except Exception:  # it cannot be copied, or it needs the real environment
        return None


def _worth_a_trial(layer: gymnasium.Wrapper) -> bool:
    """A `step` of its own may act on the world, so it is run only if its names suggest a need."""
    kind = type(layer)
    if kind.__module__.startswith(("gymnasium.wrappers.", "rlcourse.envs.")):
        return kind in _HOLD_A_FUNCTION
    names = " ".join([kind.__name__, *vars(layer)]).lower().split()
    suspect = kind.step in _PLAIN_STEPS or any(map(_STATISTIC.search, names))
    return suspect and not hasattr(layer, "__del__")


def _after(layer: gymnasium.Wrapper, seen: int, paid: float) -> tuple[bytes, bytes]:
    """The observation and reward that a copy makes of a fixed step, after an earlier episode."""
    stub = _StubEnv(layer.env)
    beneath = [*wrappers_of(layer.env), layer.unwrapped]
    copy = deepcopy(layer, {id(env): stub for env in beneath})
    for episode in [(seen, paid), (0, 2.0)]:
        stub.seen, stub.paid = episode
        copy.reset(seed=0)
        copy.action_space.seed(0)
        observation, reward, *_ = copy.step(copy.action_space.sample())
    flat: Any = spaces.flatten(copy.observation_space, observation)
    return flat.tobytes(), np.asarray(reward).tobytes()
