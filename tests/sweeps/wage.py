"""Not in a test's file, which pytest rewrites, so that workers find the same code."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Wage(gymnasium.Env):
    """One step, which pays the same whatever is done."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, pay=1, bonus=0, remark=None):
        self.pay = float(np.sum(pay) + bonus)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.pay, True, False, {}
