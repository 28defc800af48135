"""A Gymnasium `VectorEnv` as one environment, for whatever checks, records or draws episodes."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from rlcourse.envs.spaces import all_leaves, part_at
from rlcourse.errors import UsageError


class FirstCopy(gymnasium.Env[Any, Any]):
    """Every copy gets the same action, and all are reset together. Results are NumPy's."""

    def __init__(self, vector: VectorEnv) -> None:
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            if not hasattr(vector, name):
                raise UsageError(f"A vector environment must set self.{name}.")
        self.vector, self.mode = vector, _autoreset_mode(vector)
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.spec = vector.metadata, vector.spec
        self.render_mode = vector.render_mode
        self.device: torch.device | None = None  # of its tensors, if it has been seen to use any

    @property
    def unwrapped(self) -> Any:
        return self.vector.unwrapped

    def reset_all(self, seed: int | None) -> tuple[Any, Any]:
        """What the vector environment returns."""
        result = self.vector.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise UsageError("The environment's reset() must return (observations, infos).")
        place, _ = next(all_leaves(self.observation_space))
        part = part_at(result[0], place)
        self.device = part.device if isinstance(part, Tensor) else None
        return result

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        return _first(self.reset_all(seed)[0]), {}

    def step(self, action: Any) -> Any:
        actions: Any = np.array([action] * self.vector.num_envs, self.action_space.dtype)
        if self.device:
            actions = torch.as_tensor(actions, device=self.device)
        seen, rewards, terminated, truncated, info = self.vector.step(actions)
        ended = on_host(terminated).astype(bool) | on_host(truncated).astype(bool)
        if ended[0] and self.mode is AutoresetMode.SAME_STEP:
            seen = final_observations(info)
        result: Any = *_first((seen, rewards, terminated, truncated)), {}
        if ended.any() and self.mode is AutoresetMode.DISABLED:
            self.vector.reset(options={"reset_mask": ended})
        return result

    def render(self) -> Any:
        try:
            frames = self.vector.render()
        except NotImplementedError:
            raise UsageError("This environment cannot be drawn: it has no render().") from None
        return None if frames is None or frames[0] is None else on_host(frames[0])

    def close(self) -> None:
        self.vector.close()


def on_host(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def final_observations(info: Any) -> Any:
    if "final_obs" not in info:
        raise UsageError(
            "An episode has ended, and info has no 'final_obs'. A vector environment that resets "
            "within the same step must put the observations from before the reset there."
        )
    return info["final_obs"]


def _first(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _first(part) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(_first, batch))
    one = batch[0]
    return on_host(one).copy() if isinstance(one, Tensor | np.ndarray) else one


def _autoreset_mode(vector: VectorEnv) -> AutoresetMode:
    """The attribute comes first, since Gymnasium's and ale-py's instances share their metadata."""
    declared = vector.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(getattr(vector.unwrapped, "autoreset_mode", declared))
    except ValueError:
        raise UsageError(
            "A vector environment must say when it resets a copy: metadata = {'autoreset_mode': "
            "gymnasium.vector.AutoresetMode.SAME_STEP}, or NEXT_STEP, or DISABLED."
        ) from None
