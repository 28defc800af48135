"""Stacks of frames, as Atari's are, with each frame stored once.

An observation shares all frames but one with its successor, so a replay that stored both whole
would hold each frame eight times. It stores their serial numbers instead.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from rlcourse._util.memory import require_memory, untouched_zeros
from rlcourse.envs.spaces import ObservationCodec


def frames_in(space: Space) -> int:
    """How many frames an observation stacks, or 1. Three channels are taken to be colours."""
    codec = ObservationCodec(space)
    if len(codec.leaves) > 1 or codec.dtype != np.uint8 or codec.images[0].brightest != 255:
        return 1
    shape, channels = codec.leaves[0][1].shape or (), codec.images[0].shape[0]
    return shape[0] if len(shape) == 4 else 1 if channels == 3 else channels


class Frames:
    """A ring that grows if it must, so no frame that is still needed is ever lost.

    Two frames are shared only if they are equal, so any observations come back exactly.
    """

    def __init__(self, depth: int, frame_size: int, rows: int) -> None:
        self.depth, self.frame_size = depth, frame_size
        self.ring = self._blank(rows + rows // 16 + depth)  # an episode's first stack is all new
        self._count = 0  # frames so far. Number i is at place i % len(ring)
        self._oldest = 0  # none before this one is needed

    def stacks(self, numbers: Tensor) -> Tensor:
        """Observations [B, D] from their numbers [B, depth]."""
        frames = self.ring.index_select(0, numbers.flatten() % len(self.ring))
        return frames.view(len(numbers), self.depth * self.frame_size)

    def add(
        self, seen: Tensor, following: Tensor, before: Tensor | None, oldest: Callable[[], int]
    ) -> tuple[Tensor, Tensor]:
        """The numbers [T, N, depth] of observations and of their successors, both [T, N, D].

        `before` has those of the successors one step earlier. `oldest` finds the least in use.
        """
        numbers = []
        for first, second in zip(seen.to(self.ring), following.to(self.ring), strict=True):
            own = self._numbers(first, before, oldest)
            before = self._numbers(second, own[:, 1:], oldest)
            numbers += [own, before]
        return torch.stack(numbers[0::2]), torch.stack(numbers[1::2])

    def _numbers(self, stacks: Tensor, guesses: Tensor | None, oldest: Callable[[], int]) -> Tensor:
        """`guesses` [N, depth or fewer] are numbers that each stack's first frames may have."""
        frames = stacks.reshape(len(stacks), self.depth, self.frame_size)
        numbers = torch.full(frames.shape[:2], -1, device=self.ring.device)
        if guesses is not None:
            guessed = slice(guesses.shape[1])
            stored = self.ring.index_select(0, guesses.flatten() % len(self.ring))
            differs = (stored.view_as(frames[:, guessed]) ^ frames[:, guessed]).amax(-1) > 0
            numbers[:, guessed] = guesses.masked_fill(differs, -1)
        is_new = numbers < 0
        new = frames[is_new]
        self._make_room(len(new), oldest)
        numbers[is_new] = given = self._count + torch.arange(len(new), device=self.ring.device)
        self.ring.index_copy_(0, given % len(self.ring), new)
        self._count += len(new)
        return numbers

    def _make_room(self, more: int, oldest: Callable[[], int]) -> None:
        if self._count + more - self._oldest <= len(self.ring):
            return
        self._oldest = oldest()
        needed = self._count + more - self._oldest
        if needed + needed // 64 > len(self.ring):  # or it would soon have to look again
            old, self.ring = self.ring, self._blank(needed + needed // 4).to(self.ring.device)
            for numbers in torch.arange(self._oldest, self._count, device=old.device).split(1024):
                self.ring[numbers % len(self.ring)] = old[numbers % len(old)]

    def _blank(self, length: int) -> Tensor:
        size = length * self.frame_size
        require_memory(size, f"A replay of {length:,} frames", "Lower buffer_size.")
        return untouched_zeros(
            length, torch.empty(self.frame_size, dtype=torch.uint8, device="cpu")
        )

    def state(self) -> dict[str, Tensor]:
        filled = self.ring[: self._count].numpy(force=True)
        counts = np.array([self._count, self._oldest, len(self.ring)])
        return {"frames": torch.from_numpy(filled), "frame_counts": torch.from_numpy(counts)}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._count, self._oldest, length = state["frame_counts"].tolist()
        if length != len(self.ring):
            self.ring = self._blank(length).to(self.ring.device)
        self.ring[: self._count].copy_(state["frames"])

    def __getstate__(self) -> dict[str, Any]:
        return {"depth": self.depth, "frame_size": self.frame_size, **self.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.depth, self.frame_size = state["depth"], state["frame_size"]
        self.ring = self._blank(0)
        self.restore(state)
