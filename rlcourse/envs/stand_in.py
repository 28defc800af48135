"""What a run asks of its `Envs`, for the kinds of task that are no environments."""

import torch
from torch import Tensor


class StandIn:
    released = False  # it holds nothing that could be closed

    def __init__(self, observations: Tensor) -> None:
        self.observations = observations  # a few inputs, to recognise a saved agent by
        self._episodes: list[tuple[float, int]] = []

    def take_episodes(self) -> list[tuple[float, int]]:
        taken, self._episodes = self._episodes, []
        return taken

    def reset(self) -> None:
        self._episodes = []

    def to(self, device: torch.device) -> None:
        """Its tensors are made as they are needed, and so on the run's device."""

    def close(self) -> None:
        """There is nothing to release."""
