"""Gymnasium's Pendulum-v1 as a vector environment whose tensors live on any device."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

_STEPS = 200


class Pendulums(VectorEnv):
    """No step waits for the device. All copies reach their time limit together."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int, device: str = "cpu") -> None:
        self.num_envs, self.device = num_envs, device
        high = np.array([1, 1, 8], np.float32)
        self.single_observation_space, self.single_action_space = Box(-high, high), Box(-2, 2, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._random = torch.Generator(device)
        self._nobody = torch.zeros(num_envs, dtype=torch.bool, device=device)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tensor, dict]:
        if seed is not None:
            self._random.manual_seed(seed)
        drawn = 2 * torch.rand(2, self.num_envs, generator=self._random, device=self.device) - 1
        self.angle, self.spin, self._elapsed = math.pi * drawn[0], drawn[1], 0
        return self._observe(), {}

    def step(self, actions: Tensor) -> tuple[Any, ...]:
        torque = actions[:, 0].clamp(-2, 2)
        from_top = (self.angle + math.pi) % (2 * math.pi) - math.pi
        rewards = -(from_top**2 + 0.1 * self.spin**2 + 0.001 * torque**2)
        self.spin = (self.spin + 0.75 * self.angle.sin() + 0.15 * torque).clamp(-8, 8)
        self.angle = from_top + 0.05 * self.spin
        self._elapsed += 1
        info = {"final_obs": (successors := self._observe())}
        if self._elapsed < _STEPS:
            return successors, rewards, self._nobody, self._nobody, info
        return self.reset()[0], rewards, self._nobody, ~self._nobody, info

    def _observe(self) -> Tensor:
        return torch.stack([self.angle.cos(), self.angle.sin(), self.spin], -1)
