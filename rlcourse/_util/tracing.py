"""`torch.compile`, set up to take a whole gradient step as one graph. It uses private names."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from rlcourse.errors import UsageError

_COMPILERS = {"win32": "cl", "darwin": "clang++"}  # those that PyTorch looks for, or else g++


def require_compiler(device: torch.device) -> None:
    if device.type == "mps":
        raise UsageError("compile=True is not for Apple's GPUs. Leave it out, or set device=cpu.")
    name = os.environ.get("CXX", _COMPILERS.get(sys.platform, "g++"))
    if not shutil.which(name):
        raise UsageError(
            f"compile=True needs a C++ compiler, and there is no {name} on the PATH. Install it, "
            "name another in the variable CXX, or set compile=False."
        )


def as_one_graph(function: Any, device: torch.device) -> Callable[..., Any]:
    """For fixed shapes, with the random numbers that it would have drawn anyway.

    PyTorch allows each code object eight graphs, so every call of this gets a code of its own.
    """
    _allow_default_device()
    own = FunctionType(function.__code__.replace(), function.__globals__)
    options: Any = {"fallback_random": True, "triton.cudagraphs": device.type == "cuda"}
    return torch.compile(own, fullgraph=True, dynamic=False, options=options)


def _allow_default_device() -> None:
    """A GPU's run has one. PyTorch then fails at `unflatten`, and 2.11 ignores it in `arange`."""
    torch.compiler.allow_in_graph(Tensor.unflatten)
    if torch.__version__ < "2.13":
        from torch._dynamo.variables.torch import get_overridable_functions
        from torch.utils._device import _device_constructors

        get_overridable_functions().update(_device_constructors())


@contextmanager
def tracing(name: str) -> Iterator[None]:
    """Where those functions are called. Their argument `counter` may change without a new graph."""
    from torch._dynamo import config, exc  # which takes seconds

    try:
        with (
            config.patch(trace_autograd_ops=True),
            torch.compiler.config.patch(dynamic_sources="L['counter']"),  # type: ignore[attr-defined]
        ):
            yield
    except exc.FailOnRecompileLimitHit as error:
        raise UsageError(
            f"{name} had to be compiled again and again, so a shape or a Python number in it keeps "
            "changing. Keep that number in a tensor, or set compile=False."
        ) from error
    except exc.TorchDynamoException as error:
        cause = str(error).strip().partition("\n")[0]
        frames = re.findall(r'File "(.*)", (line \d+), in .*\n +(.*)', str(error))
        places = [
            (Path(file).name, *rest) for file, *rest in frames if "torch" not in Path(file).parts
        ]
        where = " It stopped in {}, {}: {}".format(*places[-1]) if places else ""
        raise UsageError(
            f"{name} cannot be compiled: {cause.rstrip('.')}. Change that, or set compile=False."
            + where
        ) from error


def writes_to(tensor: Tensor) -> int:
    """How often it has been changed in place."""
    return tensor._version
