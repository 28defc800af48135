"""Stable-Baselines3's algorithms, wrapped as answers to the projects."""

from collections.abc import Callable
from typing import Any

import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from tools.race.peer import ZOO


def dqn(make_env: Callable, total_steps: int, seed: int, gamma: float) -> tuple[Callable, ...]:
    settings: Any = ZOO["dqn", "CartPole-v1"] | {"gamma": gamma, "seed": seed, "device": "cpu"}
    del settings["budget"], settings["copies"]
    model = DQN("MlpPolicy", make_env(), **settings).learn(total_steps)

    def value(observation: Any) -> float:
        return model.q_net(torch.tensor(observation)[None]).max().item()

    return lambda observation: model.predict(observation, deterministic=True)[0], value


def ppo(make_env: Callable, total_steps: int, seed: int, gamma: float) -> tuple[Callable, ...]:
    settings: Any = ZOO["ppo", "CartPole-v1"] | {"gamma": gamma, "seed": seed, "device": "cpu"}
    del settings["budget"]
    envs = DummyVecEnv([make_env] * settings.pop("copies"))
    model = PPO("MlpPolicy", envs, **settings).learn(total_steps)

    def value(observation: Any) -> float:
        return model.policy.predict_values(torch.tensor(observation)[None]).item()

    return lambda observation: model.predict(observation, deterministic=True)[0], value


def sac(make_env: Callable, total_steps: int, seed: int, gamma: float) -> tuple[Callable, ...]:
    settings: Any = {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [64, 64]}}
    model = SAC("MlpPolicy", make_env(), gamma=gamma, seed=seed, device="cpu", **settings)
    model.learn(total_steps)

    def value(observation: Any) -> float:
        inputs = torch.tensor(observation)[None]
        return min(q.item() for q in model.critic(inputs, model.actor(inputs, deterministic=True)))

    return lambda observation: model.predict(observation, deterministic=True)[0], value
