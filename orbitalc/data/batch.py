"""Fits an array to a model's input."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orbitalc.errors import InputError

Array = NDArray[Any]


def as_batch(trials: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """The trials as contiguous float32 of the given shape each. Axes of size 1 may differ."""
    array = real_numbers(trials)
    require_shape(array.shape, shape)
    return np.ascontiguousarray(array, np.float32).reshape(len(array), *shape)


def require_shape(given: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if given[1:] == shape and given:
        return
    if [n for n in given[1:] if n != 1] != [n for n in shape if n != 1] or not given:
        wanted = " x ".join(map(str, ("trials", *shape)))
        raise InputError(f"the model takes {wanted}, but the array has shape {given}")


def as_numpy(values: Any) -> Array:
    """Also of a tensor that has a gradient or is on a GPU."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def real_numbers(trials: ArrayLike) -> Array:
    array = as_numpy(trials)
    if array.dtype.kind not in "fiub":
        raise InputError(f"trials must be real numbers, not {array.dtype}")
    return array
