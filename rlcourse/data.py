"""What passes between environments, lessons and runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class Step(NamedTuple):
    """What one step of N copies of a task led to."""

    next_observations: Tensor  # [N, D]: the true successor, never the start of a new episode
    rewards: Tensor  # [N]
    terminated: Tensor  # [N] bool: the task ended, so nothing follows
    truncated: Tensor  # [N] bool: we stopped watching. False wherever terminated is True


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """T consecutive steps of N copies. A new episode may begin at any row of any column."""

    observations: Tensor  # [T, N, D], not normalised
    actions: Tensor  # [T, N] or [T, N, A], as the policy drew them, before any clipping
    rewards: Tensor  # [T, N]
    next_observations: Tensor  # [T, N, D]
    terminated: Tensor  # [T, N] bool
    truncated: Tensor  # [T, N] bool


@dataclass(frozen=True)
class Progress:
    """What `train` yields after each update. The first four metrics are plotted live."""

    step: int
    metrics: Mapping[str, float]
