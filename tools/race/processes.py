"""Environments in other processes: `env_processes` against the peer's `SubprocVecEnv`."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch

import rlcourse
from tools.pages import Rows
from tools.race import sides
from tools.runs import in_fresh_processes

PROCESSES = 2  # ours. The peer has one for each copy
_PPO: dict[str, Any] = {"hidden_size": 64, "activation": "tanh", "rollout_steps": 64, "epochs": 4}
_PPO |= {"minibatch_size": 128, "normalize_observations": False, "normalize_rewards": False}
# A name, the processor's seconds that each step takes more, the copies, and the steps to time.
_CASES = [("Slow", 0.005, 2, 768), ("Slow", 0.005, 8, 1024)]
_CASES += [("Fast", 0.0, 2, 4096), ("Fast", 0.0, 8, 8192)]
Make = Callable[[], gymnasium.Env]


class Simulator(gymnasium.Wrapper):
    """A cart pole that keeps a core busy for `seconds` at each step."""

    def __init__(self, seconds: float) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._seconds = seconds

    def step(self, action: Any) -> Any:
        end = time.thread_time() + self._seconds
        while self._seconds and time.thread_time() < end:
            pass
        return self.env.step(action)


def _rate(steps: int, work: Callable[[], object]) -> float:
    """The median of five turns, after one that is not timed."""
    seconds = []
    for _ in range(6):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return steps / float(np.median(seconds[1:]))


def _ours(make: Make, copies: int, steps: int) -> tuple[float, float]:
    """Steps per second of training, and of stepping alone."""
    settings: dict[str, Any] = _PPO | {"num_envs": copies, "env_processes": PROCESSES}
    actions = torch.randint(2, (steps // copies, copies)).unbind()
    with closing(rlcourse.start("ppo", make, device="cpu", total_steps=10**9, **settings)) as run:
        return (
            _rate(steps, lambda: rlcourse.resume(run, until=run.step + steps, progress=False)),
            _rate(steps, lambda: [run.envs.step(row) for row in actions]),
        )


def _peer(make: Make, copies: int, steps: int) -> tuple[float, float]:
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    settings = sides.side("peer").translated("ppo", _PPO | {"num_envs": copies})
    del settings["budget"], settings["copies"]
    actions = np.random.default_rng(0).integers(2, size=(steps // copies, copies))
    with closing(SubprocVecEnv([make] * copies)) as envs:
        model = PPO("MlpPolicy", envs, device="cpu", **settings)
        return (
            _rate(steps, lambda: model.learn(steps, reset_num_timesteps=False)),
            _rate(steps, lambda: [envs.step(row) for row in actions]),
        )


def processes() -> Rows:
    yield ["Simulator", "Copies", "Training", "Times faster", "Stepping alone", "Times faster"]
    for name, seconds, copies, steps in _CASES:
        given = partial(Simulator, seconds), copies, steps
        rates = in_fresh_processes([partial(side, *given) for side in (_ours, _peer)])
        cells = [name, str(copies)]
        for ours, peer in zip(*rates, strict=True):
            cells += [f"{ours:,.0f} / {peer:,.0f}", f"{ours / peer:.2f}"]
        yield cells
