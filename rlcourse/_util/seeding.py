"""Keeping a run's results independent of whatever else the process does."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import torch

from rlcourse._util.devices import CPU, torch_threads

_GLOBALS = threading.RLock()
_NUMPY: Any = np.random  # its type stubs leave out get_bit_generator and set_bit_generator


class Purpose(IntEnum):
    """Each use of a seed has its own stream."""

    TRAINING = 0
    ENVIRONMENTS = 1
    EVALUATION = 2
    DEMONSTRATIONS = 3


def derive_seed(seed: int, purpose: Purpose, index: int = 0) -> int:
    sequence = np.random.SeedSequence(seed, spawn_key=(int(purpose), index))
    return int(sequence.generate_state(1, np.uint64)[0])


class Isolation:
    """Private states for the global random generators of PyTorch, NumPy and Python.

    Inside `active()`, lessons and environments may draw from the global generators as
    usual. Plots, evaluation and other runs in between neither disturb them nor are disturbed.
    PyTorch keeps to that many `threads`, which makes sums independent of the number of cores. One
    is the fastest for small networks. A GPU's generator is kept private in the same way.
    """

    def __init__(self, seed: int, device: torch.device = CPU, *, threads: int = 1) -> None:
        self._seed, self._threads = seed, threads
        self._states: tuple[Any, ...] = (
            torch.Generator().manual_seed(seed).get_state(),
            np.random.MT19937(seed),
            random.Random(seed).getstate(),
        )
        self.include(device)

    def include(self, device: torch.device) -> None:
        self._device = device
        if device != CPU:
            self._states += (torch.Generator(device).manual_seed(self._seed).get_state(),)

    @contextmanager
    def active(self) -> Iterator[None]:
        with _GLOBALS, torch.enable_grad(), torch_threads(self._threads):
            outside = _swap(self._states, self._device)
            try:
                yield
            finally:
                self._states = _swap(outside, self._device)


def _swap(states: tuple[Any, ...], device: torch.device) -> tuple[Any, ...]:
    before = torch.get_rng_state(), _NUMPY.get_bit_generator(), random.getstate()
    torch.set_rng_state(states[0])
    _NUMPY.set_bit_generator(states[1])
    random.setstate(states[2])
    if device == CPU:
        return before
    gpu = torch.get_device_module(device)
    on_gpu = gpu.get_rng_state(device)
    gpu.set_rng_state(states[3], device)
    return (*before, on_gpu)
