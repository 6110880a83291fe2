"""Parts of a large array of trials, taken without copying the whole."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from orbitalc.data.batch import Array
from orbitalc.devices import thread_count

T = TypeVar("T")
_CHUNK_VALUES = 2**18


def rows_of(array: Array, rows: Array) -> Array:
    """`array[rows]`, as a view if they lie side by side, as a session's do. Do not write to it."""
    numbers = np.arange(len(array))[rows]
    if len(numbers) and array.flags.c_contiguous and (np.diff(numbers) == 1).all():
        return array[numbers[0] : numbers[-1] + 1]
    return array[rows]


def chunks(trials: Array, values: int = _CHUNK_VALUES) -> list[Array]:
    """Views of about so many values, to keep intermediates in cache. There is at least one."""
    step = max(values // max(math.prod(trials.shape[1:]), 1), 1)
    return np.split(trials, range(step, len(trials), step))


def by_chunks(function: Callable[[Array], Array], trials: Array) -> Array:
    """`function(trials)`, for one that takes each trial alone and has large intermediates."""
    return np.concatenate([function(chunk) for chunk in chunks(trials)])


def on_all_cores(function: Callable[..., T], *arrays: Array) -> list[T]:
    """Calls it with each chunk of the first array, and the same rows of the others."""
    parts = chunks(arrays[0])
    if len(parts) == 1:
        return [function(*arrays)]
    stops = np.cumsum([*map(len, parts[:-1])])
    with ThreadPoolExecutor(thread_count(None)) as pool:
        return [*pool.map(function, *(np.split(array, stops) for array in arrays))]


def deviations_in_time(trials: Array) -> Array:
    return by_chunks(lambda chunk: chunk.std(-1), trials)


def finite_rows(trials: Array) -> Array:
    within = tuple(range(1, trials.ndim))
    return by_chunks(lambda chunk: np.asarray(np.isfinite(chunk).all(within)), trials)
