"""Bringing observations, rewards and advantages to a scale that networks learn from."""

from typing import Any

import torch
from torch import Tensor, nn

_LIMIT = 10.0  # standard deviations; one outlier must not swamp an update
_TINY = 1e-8
_FRAMES = 64  # of each batch, for the pixels' statistics


def standardize(advantages: Tensor) -> Tensor:
    """Zero mean and unit variance. One row, or equal rows, give zeros."""
    exact = _precise(advantages)
    return ((exact - exact.mean()) / (exact.std(correction=0) + _TINY)).to(advantages)


def _precise(values: Tensor) -> Tensor:
    """In float32 the mean of equal rows can differ from them, and not every GPU has float64."""
    return values.double() if values.is_cpu else values - values.flatten()[0]


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's variance and mean, in float64 on the CPU. The rows stay on their device."""
    if rows.is_cpu:
        return torch.var_mean(rows.double(), 0, correction=0)
    first = rows[0].float()
    found = torch.stack([*torch.var_mean(rows - first, 0, correction=0), first]).cpu().double()
    return found[0], found[1] + found[2]


class ObservationNormalizer(nn.Module):
    """Standardises observations by their running mean and variance.

    That is the last `size` numbers of each row, since the others are pixels or one-hot.
    Calling it never changes it. Only `prime` and `update` do, so acting and evaluating are safe.
    Its results are on the agent's device, wherever the observations were.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    _shift: Tensor
    _scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("_shift", torch.zeros(size), persistent=False)
        self.register_buffer("_scale", torch.ones(size), persistent=False)
        self.register_load_state_dict_post_hook(type(self)._refresh)

    def forward(self, observations: Tensor) -> Tensor:
        if not (observations.is_cpu and self._shift.is_cpu):
            observations = observations.to(self._shift.device)
        if not self.size:
            return observations
        others = observations.shape[-1] - self.size
        if others:
            return torch.cat([observations[..., :others], self(observations[..., others:])], -1)
        return (observations - self._shift).mul_(self._scale).clamp_(-_LIMIT, _LIMIT)

    def undo(self, standardized: Tensor) -> Tensor:
        """Standardised numbers [..., size] in their own units again."""
        return torch.addcdiv(self._shift, standardized, self._scale)

    def update(self, observations: Tensor) -> None:
        """Merge a batch [..., D] into the running mean and variance."""
        if not self.size:
            return
        rows = observations[..., -self.size :].reshape(-1, self.size)
        variance, mean = _moments(rows)
        share = len(rows) / self.count.add_(len(rows))
        gap = mean - self.mean
        self.mean.add_(share * gap)
        self.variance.copy_((1 - share) * (self.variance + share * gap.square()) + share * variance)
        self._refresh()

    def prime(self, observations: Tensor) -> None:
        """If nothing has been counted yet, adopt this batch's statistics without counting it.

        The first update then sees normalised inputs. A new policy ignores its input, so this does
        not change the probabilities with which the batch was collected.
        """
        if self.count == 0:
            self.update(observations)
            self.count.zero_()

    def fit(self, observations: Tensor) -> None:
        """Take the statistics of a fixed data set, once. What is constant there is only shifted."""
        if self.size and self.count == 0:
            self.update(observations)
            self.variance[self.variance < _TINY**2] = 1
            self._refresh()

    def _refresh(self, _keys: object = None) -> None:
        self._shift.copy_(self.mean.float())
        self._scale.copy_((1 / (self.variance.sqrt() + _TINY)).float())


class PixelNormalizer(ObservationNormalizer):
    """Standardises each pixel, so that the background vanishes and what moves stands out.

    The result is in units of `brightest`, by which an encoder divides as it does with raw pixels.
    """

    def __init__(self, size: int, brightest: float) -> None:
        super().__init__(size)
        self.brightest = brightest
        self._refresh()

    def forward(self, observations: Tensor) -> Tensor:
        return (observations.to(self._shift.device) - self._shift).mul_(self._scale)

    def update(self, observations: Tensor) -> None:
        """Neighbouring frames are nearly alike, so a few of them do, for a fraction of the time."""
        rows = observations.reshape(-1, self.size)
        super().update(rows[torch.randperm(len(rows))[:_FRAMES]])

    def _refresh(self, _keys: object = None) -> None:
        self._shift.copy_(self.mean.float())
        floor = self.brightest / 32  # or a pixel that has never changed would be infinite
        self._scale.copy_((self.brightest / (self.variance.sqrt() + floor)).float())


class RewardScaler(nn.Module):
    """Divides rewards by the root mean square of their discounted sum, so values are near 1.

    It never subtracts a mean: that would change whether the agent wants episodes to end.
    """

    count: Tensor
    mean_square: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean_square", torch.zeros((), dtype=torch.float64))
        self._sums: Any = 0.0  # of the episodes under way

    def forward(self, rewards: Tensor) -> Tensor:
        return rewards / self.unit

    @property
    def unit(self) -> float:
        """The reward that is scaled to 1."""
        return float(self.mean_square) ** 0.5 or 1.0

    def update(self, rollout: Any, gamma: float) -> None:
        """Count a rollout that follows on from the previous one."""
        rewards = rollout.rewards.numpy(force=True).astype(float)
        goes_on = ~(rollout.terminated | rollout.truncated).numpy(force=True)
        self._forget_unless_like(rewards[0])
        for t in range(len(rewards)):  # each becomes the discounted sum up to it
            rewards[t] += gamma * self._sums
            self._sums = rewards[t] * goes_on[t]
        change = ((rewards**2).mean() - float(self.mean_square)) * rewards.size
        self.mean_square.add_(change / float(self.count.add_(rewards.size)))

    def _forget_unless_like(self, rewards: Any) -> None:
        if getattr(self._sums, "shape", ()) != rewards.shape:  # another number of environments
            self._sums = 0.0
