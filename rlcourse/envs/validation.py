"""What would spoil training or its scores without raising an error."""

from collections.abc import Iterator

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from rlcourse.envs.running_statistics import running_statistics
from rlcourse.envs.wrappers import wrappers_of

_INSTEAD = {
    "observations": "normalize_observations=True, the default, does the same",
    "rewards": "normalize_rewards=True (in sac and discrete_sac: reward_scale) does so",
}
_TRUE_RANGE = (
    "A policy spreads its first actions over the whole range. Declare the range that is useful: "
    "env.action_space = Box(low, high)."
)
_WATCH = "Train without it, and watch the agent with rlcourse.display.replay(run)."


def env_errors(env: gymnasium.Env) -> Iterator[str]:
    """Reasons not to train on the environment."""
    for layer in wrappers_of(env):
        name = type(layer).__name__
        if kind := running_statistics(layer):
            yield (
                f"The wrapper {name} keeps running statistics of the {kind}. Each parallel "
                "environment and each evaluation would have its own, and none would be saved. "
                f"Remove it. {_INSTEAD[kind]} inside the agent."
            )
        if isinstance(layer, wrappers.AtariPreprocessing) and layer.terminal_on_life_loss:
            yield (
                f"With terminal_on_life_loss, {name} makes every score that of the first life "
                "alone. Use terminal_on_life_loss=False."
            )
        if isinstance(layer, wrappers.RecordVideo | wrappers.vector.RecordVideo):
            yield f"With {name}, parallel environments overwrite one another's videos. {_WATCH}"
    if isinstance(box := env.action_space, spaces.Box) and _stands_for_infinity(box):
        yield f"The bounds of the action space {box} are finite in name only. {_TRUE_RANGE}"


def env_warnings(env: gymnasium.Env) -> Iterator[str]:
    """What is allowed, but may not be what was meant."""
    for layer in wrappers_of(env):
        if isinstance(layer, wrappers.HumanRendering | wrappers.RenderCollection):
            yield f"{type(layer).__name__} draws in every environment, which is slow. {_WATCH}"
    if isinstance(box := env.action_space, spaces.Box) and not _stands_for_infinity(box):
        low, high = box.low.astype(float), box.high.astype(float)
        if ((high - low >= 1e6) | ((low <= -1e4) & (high >= 1e4))).any():
            yield f"The action space {box} is very wide. {_TRUE_RANGE}"


def _stands_for_infinity(box: spaces.Box) -> bool:
    low, high = box.low.astype(float), box.high.astype(float)
    vast = (np.maximum(-low, high) >= 1e15) | ((low <= -1e9) & (high >= 1e9))
    return bool((vast | (high == 2**31 - 1)).any())
