"""A guard against silent broadcasting."""

from torch import Tensor


def same_shape(**tensors: Tensor) -> None:
    """Raise unless all shapes agree: [B] minus [B, 1] is [B, B], and PyTorch would not object."""
    if len({tensor.shape for tensor in tensors.values()}) > 1:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in tensors.items())
        raise ValueError(f"These must have the same shape: {shapes}.")
