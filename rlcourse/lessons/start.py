"""Generated from notebooks/start.ipynb by tools/sync.py. Edit the notebook."""

import torch
from torch import Tensor


def discounted_return(rewards: Tensor, gamma: float) -> Tensor:
    """One number from the rewards [T] of T steps."""
    weights = gamma ** torch.arange(len(rewards))
    return (weights * rewards).sum()
