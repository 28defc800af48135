"""Generated from notebooks/12_your_own_task.ipynb by tools/sync.py. Edit the notebook."""

from collections.abc import Callable

import torch
from torch import Tensor


def interquartile_mean(scores: Tensor) -> Tensor:
    """The IQM of each row: [...] from [..., n]."""
    n = scores.shape[-1]
    return scores.sort(dim=-1).values[..., n // 4 : n - n // 4].mean(dim=-1)


def bootstrap_interval(
    scores: Tensor, draws: Tensor, statistic: Callable[[Tensor], Tensor]
) -> Tensor:
    """The two ends [2] of the 95% interval, from scores [n] and positions [R, n]."""
    return statistic(scores[draws]).quantile(torch.tensor([0.025, 0.975]))


def probability_of_improvement(first: Tensor, second: Tensor) -> Tensor:
    """P(first > second) for each row: [...] from [..., n] and [..., m]."""
    x, y = first[..., :, None], second[..., None, :]
    return ((x > y) + 0.5 * (x == y)).mean(dim=(-2, -1))
