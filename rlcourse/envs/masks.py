"""Action masks. A mask becomes part of the observation, so every buffer stores it unasked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlcourse.envs.first_copy import FirstCopy
from rlcourse.envs.make import make_env
from rlcourse.envs.spaces import ActionCodec, MaskSpace
from rlcourse.envs.spec import EnvSource, id_of
from rlcourse.envs.sync import checked_step
from rlcourse.errors import UsageError

if TYPE_CHECKING:
    from rlcourse.envs.vector import Envs

KEY = "action_mask"


def offers_mask(envs: "Envs") -> bool:
    return any(isinstance(info, Mapping) and KEY in info for info in envs.infos)


def mask_in(info: Any, actions: ActionCodec, *, ended: bool = False) -> np.ndarray:
    """Flags for all choices of all components. Once an episode has `ended`, none need be legal."""
    given = info.get(KEY) if isinstance(info, Mapping) else None
    if given is None and ended:
        return np.ones(actions.outputs, np.int8)
    if given is None:
        raise UsageError(
            f"With mask_actions, every info from reset and step needs the key {KEY!r}, and one "
            f"lacks it: {repr(info)[:80]}."
        )
    mask = np.hstack(given) if isinstance(given, tuple | list) and given else np.asarray(given)
    if mask.shape != (actions.outputs,) or not ((mask == 0) | (mask == 1)).all():
        raise UsageError(
            f"info[{KEY!r}] must have {actions.outputs} entries for {actions.space}, each 1 for a "
            f"legal action or 0. It has the shape {mask.shape}: {repr(given)[:80]}."
        )
    mask, first = mask.astype(np.int8), 0
    for count in actions.choices:
        if not mask[first : first + count].any():
            if not ended:
                raise UsageError(
                    f"info[{KEY!r}] is empty: it allows no action, but the episode has not ended. "
                    "End it there, or add an action that does nothing."
                )
            mask[first : first + count] = 1
        first += count
    return mask


class MaskObservation(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Observations become (observation, mask). An illegal action never reaches the environment."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        if isinstance(env, FirstCopy):
            env.close()
            raise UsageError("mask_actions needs single environments, not a vector environment.")
        if not isinstance(env.action_space, spaces.Discrete | spaces.MultiDiscrete):
            raise UsageError(
                f"mask_actions needs Discrete or MultiDiscrete actions, not {env.action_space}."
            )
        self._actions = actions = ActionCodec(env.action_space)
        self._places = (
            np.cumsum(actions.choices) - actions.choices - np.ravel(env.action_space.start)
        )
        self.observation_space = spaces.Tuple((env.observation_space, MaskSpace(actions.outputs)))

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        self._mask = mask_in(info, self._actions)
        return (observation, self._mask), info

    def step(self, action: Any) -> Any:
        if not self._mask[self._places + np.ravel(action)].all():
            raise UsageError(
                f"The agent chose the illegal action {action}. Its policy must obey the mask: "
                "build it on the package's Actor, or pass its logits through agent.legal_only."
            )
        observation, reward, terminated, truncated, info = checked_step(self.env, action)
        self._mask = mask_in(info, self._actions, ended=terminated or truncated)
        return (observation, self._mask), reward, terminated, truncated, info


@dataclass(frozen=True)
class MaskedEnv:
    """Makes the environment with `MaskObservation` around it."""

    source: EnvSource

    @property
    def task_id(self) -> str | None:
        return id_of(self.source)

    def __call__(self, render_mode: str | None = None) -> gymnasium.Env:
        return MaskObservation(make_env(self.source, render=render_mode is not None))
