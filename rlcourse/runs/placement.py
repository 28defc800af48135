"""Choosing between the CPU and a GPU."""

from typing import NamedTuple

import torch
from gymnasium import Space

from rlcourse._util.devices import CPU, find, unsupported_card
from rlcourse.config import BaseConfig
from rlcourse.envs.spaces import ObservationCodec
from rlcourse.errors import UsageError

_WIDE = 256  # hidden units from which a GPU should pay: a rule of thumb, not a measurement


class Choice(NamedTuple):
    device: torch.device
    reason: str

    def __str__(self) -> str:
        where = "the CPU" if self.device == CPU else f"the GPU ({self.device.type})"
        return f"Training on {where}: {self.reason}."


def heavy_work(config: BaseConfig, observation_space: Space) -> str:
    if ObservationCodec(observation_space).images:
        return "images"
    return f"layers of {config.hidden_size} units" if config.hidden_size >= _WIDE else ""


def choose(config: BaseConfig, work: str) -> Choice:
    """Where `config.device` puts a run, and why. `work` is what a GPU would pay for, if any."""
    if config.cpu_only:
        reason = f"{config.lesson} is CPU-only, because {config.cpu_only}"
        if config.device not in ("auto", "cpu"):
            raise UsageError(f"{reason}. Leave device at auto.")
        return Choice(CPU, reason)
    if config.device != "auto":
        if (device := find(config.device)) is None:
            raise UsageError(f"device={config.device}, but {_absence(config.device)}")
        return Choice(device, f"you asked for device={config.device}")
    if not work:
        return Choice(CPU, "networks this small would gain nothing from a GPU")
    if device := find("cuda") or find("mps"):
        return Choice(device, f"it pays for {work}")
    lack = unsupported_card() or "PyTorch finds none"
    return Choice(CPU, f"a GPU should pay for {work}, but {lack}")


def _absence(name: str) -> str:
    if name == "mps":
        cause = "PyTorch finds no Apple GPU."
    elif unsupported := unsupported_card():
        cause = f"{unsupported}."
    else:
        built = torch.backends.cuda.is_built()
        cause = "PyTorch finds no NVIDIA GPU." if built else "this PyTorch was built without CUDA."
        cause += " On Colab, choose a GPU under Runtime > Change runtime type."
    return f"{cause} To go on without one, set device=auto."
