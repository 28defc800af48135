"""A GPU for machines without one: tensors that claim to be on cuda:0, and behave as if they were.

PyTorch's own fake and meta tensors hold no numbers, so they cannot get through a loop that steps
a task or branches on a value. These do hold numbers. They refuse what CUDA refuses, and also
float64, as Apple's GPUs do. test_devices.py checks their rules against PyTorch's fake tensors.
"""

import sys
import traceback
import weakref
from contextlib import contextmanager, nullcontext
from functools import cache
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda:0")
RANDOM = {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "multinomial"}
_STORAGES = weakref.WeakSet()  # those that are on the GPU
_ACTIVE = []

# These need a tensor's numbers on the CPU, if only to learn the shape of their result.
READS = {"item", "tolist", "numpy", "__bool__", "__float__", "__int__", "__index__", "__format__"}
READS |= {"nonzero", "masked_select", "unique", "equal", "allclose", "bincount"}


class Misplaced(RuntimeError):
    pass


def on_gpu(tensor):
    return tensor.untyped_storage() in _STORAGES


@cache
def _draws(name):
    """Whether PyTorch says that the operation uses its device's random generator."""
    kinds = getattr(torch.ops.aten, name, None) if name[:2] != "__" else None
    overloads = getattr(kinds, "overloads", list)()
    return any(torch.Tag.nondeterministic_seeded in getattr(kinds, x).tags for x in overloads)


def _tensors(item):
    if isinstance(item, tuple | list):
        return [tensor for part in item for tensor in _tensors(part)]
    return [item] if isinstance(item, Tensor) else []


def _mark(result):
    for tensor in _tensors(result):
        if tensor.dtype == torch.float64:
            raise Misplaced("A float64 tensor on the GPU")
        _STORAGES.add(tensor.untyped_storage())
    return result


def _is_gpu(place):
    return on_gpu(place) if isinstance(place, Tensor) else torch.device(place).type == "cuda"


def _placed(tensor, gpu):
    if on_gpu(tensor) == gpu:
        return tensor
    return _mark(tensor.clone()) if gpu else tensor.clone()


def _to(tensor, *arguments, device=None, dtype=None, non_blocking=False, copy=False):
    for argument in arguments:
        if not isinstance(argument, torch.dtype | bool | None):  # a flag is non_blocking
            device = argument
        if isinstance(argument, torch.dtype | Tensor):
            dtype = getattr(argument, "dtype", argument)
    gpu = on_gpu(tensor) if device is None else _is_gpu(device)
    converted = tensor.to(dtype or tensor.dtype, copy=copy)
    if converted is tensor:
        return _placed(tensor, gpu)
    return _mark(converted) if gpu else converted


def _check_mixing(name, arguments, tensors):
    strays = [tensor for tensor in tensors if not on_gpu(tensor)]
    in_place = (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
    if name in ("__getitem__", "__setitem__"):  # indices may be on the CPU, but not only they
        strays = [t for t in strays if t is arguments[0] or (t is arguments[-1] and t.dim())]
        strays = strays[:0] if name == "__getitem__" and on_gpu(arguments[0]) else strays
    elif not name.startswith(("cat", "stack", "_fused", "_foreach")):  # so may single numbers
        strays = [t for t in strays if t.dim() or (in_place and t is arguments[0])]
    if strays:
        raise Misplaced(f"{name} got tensors on two devices, cuda:0 and cpu")


def _waits(name, arguments, keywords, result):
    """Whether CUDA would hold Python up at this call, until all that is queued has been done."""
    given = _tensors(arguments)
    if name in ("to", "cpu", "copy_", "as_tensor", "tensor") and isinstance(result, Tensor):
        source = arguments[name == "copy_"]
        began_there = isinstance(source, Tensor) and on_gpu(source)
        queued = keywords.get("non_blocking") and getattr(source, "pinned", False)
        return began_there != on_gpu(result) and not queued
    if name in ("__getitem__", "__setitem__") and on_gpu(given[0]):
        return any(i.dtype == torch.bool or not on_gpu(i) for i in _tensors(arguments[1]))
    return name in READS and any(map(on_gpu, given))


class _FakeTensors(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.generator, self.waits = torch.Generator(), []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if not (_STORAGES or "device" in keywords or function.__name__ in ("to", "pin_memory")):
            return function(*arguments, **keywords)
        result = self._call(function, arguments, dict(keywords))
        if _waits(function.__name__, arguments, keywords, result):
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
            ours = (f.f_code for f in frames if "torch" not in f.f_code.co_filename)
            self.waits.append(f"{function.__name__} in {next(ours).co_name}")
        return result

    @contextmanager
    def _own_generator(self):
        outside = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(outside)

    def _call(self, function, arguments, keywords):
        name = function.__name__
        if name in ("__get__", "__set__"):
            name = getattr(function.__self__, "__name__", "")
        if str(keywords.get("device")) == "meta":  # as transformers uses in loading
            return function(*arguments, **keywords)
        if name == "pin_memory":
            pinned = arguments[0].clone()
            pinned.pinned = True
            return pinned
        if name in ("to", "cpu"):
            return _to(*arguments, **keywords or {"device": "cpu"} if name == "cpu" else keywords)
        if name in ("data", "copy_") or function is torch.device:
            return function(*arguments, **keywords)
        tensors = _tensors([*arguments, *keywords.values()])
        gpu = any(map(on_gpu, tensors))
        if gpu and name in ("device", "is_cpu"):
            return CUDA if name == "device" else False
        if gpu and not keywords.get("force") and name in ("numpy", "__array__", "__reduce_ex__"):
            raise Misplaced(f"{name} of a tensor on the GPU")
        asked = keywords.get("device") is not None
        if asked:
            gpu, keywords["device"] = _is_gpu(keywords["device"]), "cpu"
        elif gpu:
            _check_mixing(name, arguments, tensors)
        with self._own_generator() if gpu and _draws(name) else nullcontext():
            result = function(*arguments, **keywords)
        if asked:
            return _placed(result, gpu)
        return _mark(result) if gpu else result


_Generator = torch.Generator


class _MadeOnTheCpu(type):
    def __call__(cls, device="cpu"):
        return _Generator()

    def __instancecheck__(cls, instance):
        return isinstance(instance, _Generator)


class _AnyGenerator(metaclass=_MadeOnTheCpu):
    """It stands in for `torch.Generator`, which is also used as a type."""


def is_faked():
    return bool(_ACTIVE)


@contextmanager
def fake_gpu(capability=(7, 5), built_for="sm_75 sm_80 sm_86 sm_90 sm_100 sm_120", free_bytes=15e9):
    """Yields the list of calls that have waited for the device. It may be nested."""
    nested = is_faked()
    mode = _ACTIVE[-1] if nested else _FakeTensors()
    mode.waits.clear()
    with (
        mock.patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            get_arch_list=built_for.split,
            get_device_capability=lambda device=None: capability,
            mem_get_info=lambda device=None: (free_bytes, 16 * 10**9),
            get_rng_state=lambda device="cuda": mode.generator.get_state(),
            set_rng_state=lambda state, device="cuda": mode.generator.set_state(state),
        ),
        mock.patch("torch.Generator", _AnyGenerator),
        nullcontext() if nested else mode,
    ):
        _ACTIVE.append(mode)
        try:
            yield mode.waits
        finally:
            _ACTIVE.pop()


class SameDraws(TorchFunctionMode):
    """Every device gets its random numbers from the CPU's generator."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        if function.__name__ not in RANDOM:
            return function(*arguments, **keywords)
        like = arguments[0].device if isinstance(arguments[0], Tensor) else "cpu"
        device = keywords.pop("device", None) or like
        arguments = [one.cpu() if isinstance(one, Tensor) else one for one in arguments]
        keywords |= {} if function.__name__ == "multinomial" else {"device": "cpu"}
        return function(*arguments, **keywords).to(device)
