"""Choosing between the CPU and a GPU, and moving an agent there.

Lessons never name a device. A run makes its own the default while it trains or acts, so
`torch.zeros(3)` in a learner's function lands beside the networks. The package's parts turn NumPy
arrays into tensors with `torch.as_tensor`, which honours that default.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from gymnasium import Space
from torch import Tensor, nn

from rlcourse.config import BaseConfig
from rlcourse.envs.spaces import ObservationCodec
from rlcourse.errors import UsageError

CPU = torch.device("cpu")
_WIDE = 256  # hidden units from which a GPU should pay: a rule of thumb, not a measurement


class Choice(NamedTuple):
    device: torch.device
    reason: str

    def __str__(self) -> str:
        where = "the CPU" if self.device == CPU else f"the GPU ({self.device.type})"
        return f"Training on {where}: {self.reason}."


def find(name: str) -> torch.device | None:
    """The device called cpu, cuda or mps, if this machine has it."""
    present = name == "cpu" or torch.get_device_module(name).is_available()
    return torch.empty(0, device=name).device if present else None  # cuda:0, as its tensors say


def choose(config: BaseConfig, observation_space: Space) -> Choice:
    """Where `config.device` puts a run, and why."""
    if config.cpu_only:
        reason = f"{config.lesson} is CPU-only, because {config.cpu_only}"
        if config.device not in ("auto", "cpu"):
            raise UsageError(f"{reason}. Leave device at auto, or use impala on the GPU.")
        return Choice(CPU, reason)
    if config.device != "auto":
        if (device := find(config.device)) is None:
            raise UsageError(f"device={config.device}, but {_absence(config.device)}")
        return Choice(device, f"you asked for device={config.device}")
    if ObservationCodec(observation_space).images:
        work = "images"
    elif config.hidden_size >= _WIDE:
        work = f"layers of {config.hidden_size} units"
    else:
        return Choice(CPU, "networks this small would gain nothing from a GPU")
    if device := find("cuda") or find("mps"):
        return Choice(device, f"it pays for {work}")
    return Choice(CPU, f"a GPU should pay for {work}, but PyTorch finds none")


def _absence(name: str) -> str:
    if name == "mps":
        cause = "PyTorch finds no Apple GPU."
    else:
        built = torch.backends.cuda.is_built()
        cause = "PyTorch finds no NVIDIA GPU." if built else "this PyTorch was built without CUDA."
        cause += " On Colab, choose a GPU under Runtime > Change runtime type."
    return f"{cause} To go on without one, set device=auto."


def default(device: torch.device) -> AbstractContextManager[Any]:
    """A context in which new tensors are made on `device`. It costs nothing where they would be."""
    return nullcontext() if device == torch.get_default_device() else device


def of(agent: nn.Module) -> torch.device:
    """Where an agent's networks are."""
    return next((parameter.device for parameter in agent.parameters()), CPU)


def move(agent: nn.Module, device: torch.device) -> None:
    """Move an agent's tensors. Each stays the same Python object, so optimisers keep their hold.

    Running statistics in float64 stay on the CPU: Apple's GPUs have no such type.
    """
    for module in agent.modules():
        loose = [value for value in vars(module).values() if isinstance(value, Tensor)]
        for tensor in (*module.parameters(recurse=False), *loose):
            if tensor.device != device and (tensor.dtype != torch.float64 or device.type != "mps"):
                tensor.data = tensor.detach().to(device)
        for name, buffer in module.named_buffers(recurse=False):
            if buffer.dtype != torch.float64:
                setattr(module, name, buffer.to(device))
    for optimizer in vars(agent).values():
        if isinstance(optimizer, torch.optim.Optimizer):  # loading puts its state by its weights
            optimizer.load_state_dict(optimizer.state_dict())
