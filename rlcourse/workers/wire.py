"""Python objects as bytes, between the learner and its own workers. Never used for files.

cloudpickle sends the functions and classes of a notebook or a script by value, so a worker runs
what the learner has written.
"""

import io
import pickle
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np
import torch


def _tensor(values: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(values)  # so on the GPU of a learner that has one


def _code(make: Any, arguments: tuple[Any, ...], file_name: str) -> CodeType:
    return make(*arguments).replace(co_filename=file_name)


class _Pickler(cloudpickle.Pickler):
    bare_tensors = True

    def reducer_override(self, item: Any) -> Any:
        if type(item) is torch.Tensor and self.bare_tensors:
            return _tensor, (item.detach().cpu().numpy(),)
        if type(item) is CodeType:  # cloudpickle would drop the name that tracebacks need
            return _code, (*self.dispatch_table[CodeType](item), item.co_filename)
        return super().reducer_override(item)


def pack(item: Any, *, bare_tensors: bool = True) -> bytes:
    """`bare_tensors` sends only their values, which is several times as fast."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.bare_tensors = bare_tensors
    pickler.dump(item)
    return file.getvalue()


def unpack(data: bytes) -> Any:
    return pickle.loads(data)
