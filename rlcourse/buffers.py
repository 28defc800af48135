"""Gathering experience, and dealing it out again."""

import torch
from torch import Tensor

from rlcourse.agent import BaseAgent
from rlcourse.data import Rollout
from rlcourse.envs import Envs


@torch.no_grad()
def collect(agent: BaseAgent, envs: Envs, steps: int) -> Rollout:
    """Let the agent sample `steps` actions in every copy, going on from where it last stopped."""
    rows = []
    for _ in range(steps):
        observations = envs.observations
        actions = agent.policy(observations).sample()
        rows.append((observations, actions, *envs.step(actions)))
    seen, actions, successors, rewards, terminated, truncated = (
        torch.stack(column) for column in zip(*rows, strict=True)
    )
    agent.step += rewards.numel()
    agent.normalizer.prime(seen)
    return Rollout(
        observations=seen,
        actions=actions,
        rewards=rewards,
        next_observations=successors,
        terminated=terminated,
        truncated=truncated,
    )


def minibatches(rows: int, size: int) -> tuple[Tensor, ...]:
    """Shuffled row numbers in groups of `size` (0: one group). The last takes the remainder."""
    return torch.randperm(rows).split(size or rows)
