"""An agent as a flat set of named arrays, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcourse.agent import BaseAgent


def _attributes(agent: BaseAgent) -> dict[str, Any]:
    """What `state_dict` leaves out: counters, loose tensors and PyTorch's optimisers."""
    kinds = (int, float, np.number, Tensor, torch.optim.Optimizer)
    return {
        name: value
        for name, value in vars(agent).items()
        if isinstance(value, kinds) and name != "training" and not name.startswith("_")
    }


def snapshot(agent: BaseAgent) -> dict[str, np.ndarray]:
    state: dict[str, Any] = dict(agent.state_dict())
    for name, value in _attributes(agent).items():
        if isinstance(value, torch.optim.Optimizer):
            for index, statistics in value.state_dict()["state"].items():
                state |= {f"{name}.{index}.{key}": item for key, item in statistics.items()}
        else:
            state[name] = value
    return {
        name: value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)
        for name, value in state.items()
    }


@torch.no_grad()
def restore(agent: BaseAgent, arrays: Mapping[str, np.ndarray]) -> None:
    """Raises KeyError or RuntimeError unless the arrays are exactly what this agent holds."""
    state = {name: torch.from_numpy(values) for name, values in arrays.items()}
    for name, value in _attributes(agent).items():
        if isinstance(value, torch.optim.Optimizer):
            saved = value.state_dict()
            for full_name in [key for key in state if key.startswith(f"{name}.")]:
                _, index, key = full_name.split(".")
                saved["state"].setdefault(int(index), {})[key] = state.pop(full_name)
            value.load_state_dict(saved)
        elif isinstance(value, Tensor):
            value.copy_(state.pop(name))
        else:
            setattr(agent, name, state.pop(name).item())
    agent.load_state_dict(state)
