"""Generated from notebooks/projects/reinforce.ipynb by tools/sync.py. Edit the notebook."""

from collections.abc import Callable

import gymnasium as gym
import torch
from torch import Tensor, nn

BATCH_STEPS, LEARNING_RATE = 500, 0.01


def policy_network(inputs: int, choices: int) -> nn.Module:
    last = nn.Linear(32, choices)
    nn.init.zeros_(last.weight)  # so that all actions start equally likely
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), last)


@torch.no_grad()
def play_episode(env: gym.Env, network: nn.Module) -> tuple[list[Tensor], list[int], list[float]]:
    observations, actions, rewards = [], [], []
    observation, _ = env.reset()
    over = False
    while not over:
        observations.append(torch.tensor(observation))
        actions.append(network(observations[-1]).softmax(-1).multinomial(1).item())
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        rewards.append(float(reward))
        over = terminated or truncated
    return observations, actions, rewards


def rewards_to_go(rewards: list[float], gamma: float) -> list[float]:
    returns, later = [], 0.0
    for reward in reversed(rewards):
        later = reward + gamma * later
        returns.append(later)
    return returns[::-1]


def train(make_env: Callable, total_steps: int, seed: int, gamma: float) -> tuple[Callable, None]:
    torch.manual_seed(seed)
    env = make_env()
    env.reset(seed=seed)
    network = policy_network(env.observation_space.shape[0], env.action_space.n)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    steps = 0
    while steps < total_steps:
        observations: list[Tensor] = []
        actions: list[int] = []
        returns: list[float] = []
        while len(actions) < BATCH_STEPS:
            seen, taken, rewards = play_episode(env, network)
            observations += seen
            actions += taken
            returns += rewards_to_go(rewards, gamma)
        steps += len(actions)

        weights = torch.tensor(returns)  # [B]
        weights = (weights - weights.mean()) / (weights.std() + 1e-8)
        policy = torch.distributions.Categorical(logits=network(torch.stack(observations)))
        loss = -(policy.log_prob(torch.tensor(actions)) * weights).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def act(observation: object) -> int:
        return network(torch.tensor(observation)).argmax().item()

    return act, None
