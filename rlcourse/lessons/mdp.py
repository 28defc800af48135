"""Generated from notebooks/foundations/1_mdp.ipynb by tools/sync.py. Edit the notebook."""

import torch
from torch import Tensor


def mean_return(rewards: Tensor, gamma: float) -> Tensor:
    """One number, from the rewards [T, N] of N episodes."""
    weights = gamma ** torch.arange(len(rewards))  # [T]
    return (weights[:, None] * rewards).sum(dim=0).mean()


def action_values(values: Tensor, rewards: Tensor, transitions: Tensor, gamma: float) -> Tensor:
    """Q [S, K], from values [S], rewards [S, K] and transitions [S, K, S]."""
    return rewards + gamma * transitions @ values


def evaluate_policy(
    policy: Tensor, rewards: Tensor, transitions: Tensor, gamma: float, sweeps: int
) -> Tensor:
    """V [S] of a policy [S, K], after that many sweeps from zeros."""
    values = torch.zeros(len(rewards))
    for _ in range(sweeps):
        values = (policy * action_values(values, rewards, transitions, gamma)).sum(dim=-1)
    return values


def greedy_policy(q_values: Tensor) -> Tensor:
    """A policy [S, K] that always takes the action with the largest of q_values [S, K]."""
    return torch.nn.functional.one_hot(q_values.argmax(dim=-1), q_values.shape[-1]).float()


def policy_iteration(
    rewards: Tensor, transitions: Tensor, gamma: float, rounds: int, sweeps: int
) -> Tensor:
    """The policy [S, K] after that many rounds."""
    policy = torch.ones_like(rewards) / rewards.shape[-1]  # it begins by acting at random
    for _ in range(rounds):
        values = evaluate_policy(policy, rewards, transitions, gamma, sweeps)
        policy = greedy_policy(action_values(values, rewards, transitions, gamma))
    return policy


def value_iteration(rewards: Tensor, transitions: Tensor, gamma: float, sweeps: int) -> Tensor:
    """V [S] of the best policy, after that many sweeps from zeros."""
    values = torch.zeros(len(rewards))
    for _ in range(sweeps):
        values = action_values(values, rewards, transitions, gamma).amax(dim=-1)
    return values
