"""Other libraries' arrays in GPU memory, used where they lie."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import FLOAT32, Shape
from orbitalc.targets.cuda.driver import Device

_TYPES = {"torch.float32": False, "torch.float16": True, "<f4": False, "<f2": True}


class DeviceArray(NamedTuple):
    """`stream` is where its library queues the work on it."""

    address: int
    shape: Shape
    half: bool
    stream: int


def on_device(array: Any, device: Device) -> DeviceArray | None:
    """None for an array in the host's memory."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        if not array.is_cuda:
            return None
        # PyTorch's array interface is slow, and leaves out the stream.
        address, shape, kind = array.data_ptr(), tuple(array.shape), str(array.dtype)
        here, dense = array.get_device() == device.ordinal, array.is_contiguous()
        stream = torch._C._cuda_getCurrentRawStream(array.get_device())
    elif facts := getattr(array, "__cuda_array_interface__", None):
        (address, _), shape, kind = facts["data"], facts["shape"], facts["typestr"]
        here = 0 in shape or device.owns(address)
        dense = _is_dense(shape, facts.get("strides"), np.dtype(kind).itemsize)
        stream = facts.get("stream") or 0
    else:
        return None
    if not here:
        raise InputError(f"the array is not on cuda:{device.ordinal}, where the model is")
    if kind not in _TYPES:
        name = kind if kind.startswith("torch") else np.dtype(kind).name
        raise InputError(f"an array on the GPU must be float32 or float16, not {name}")
    if not dense:
        raise InputError("an array on the GPU must be contiguous; pass a contiguous copy")
    return DeviceArray(address, shape, _TYPES[kind], stream)


def empty_like(array: Any, shape: Shape) -> Any:
    """A float32 array on the GPU from the same library, or None if that cannot make one."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return array.new_empty(shape, dtype=torch.float32)
    return np.empty(shape, FLOAT32, like=array) if hasattr(array, "__array_function__") else None


def _is_dense(shape: Shape, strides: Shape | None, size: int) -> bool:
    for length, stride in zip(shape[::-1], (strides or ())[::-1], strict=False):
        if length > 1 and stride != size:
            return 0 in shape
        size *= length
    return True
