"""Noticing a layer that was put into a network after its optimiser was made."""

import warnings

import torch
from torch import nn

from rlcourse import networks
from rlcourse.optim import Adam


def warn(agent: nn.Module) -> None:
    """A network that no optimiser knows at all is a target, or is meant to stay as it is."""
    held: set[int] = set()
    for module in agent.modules():
        if isinstance(module, Adam):
            held |= {id(parameter) for parameter, *_ in module.slots()}
        for value in vars(module).values():
            if isinstance(value, torch.optim.Optimizer):
                held |= {id(p) for group in value.param_groups for p in group["params"]}
    for place, module in agent.named_modules():
        if type(module).__module__ == networks.__name__:
            free = {name: p for name, p in module.named_parameters(place) if p.requires_grad}
            left_out = [name for name, parameter in free.items() if id(parameter) not in held]
            if 0 < len(left_out) < len(free):
                warnings.warn(
                    f"No optimiser holds {', '.join(left_out)}, so training will not change it. "
                    "Make the optimiser again after editing a network, as in agent.optimizer = "
                    "Adam(agent.network.parameters()). To freeze a layer: requires_grad_(False).",
                    stacklevel=2,
                )
                return
