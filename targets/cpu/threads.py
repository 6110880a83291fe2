"""Spreads trials over the cores, for native code that releases the GIL."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from orbitalc.graph import FLOAT32, Array

_CACHE_LINE = 64


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not copy threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="orbitalc")


def share_out(
    count: int, piece: int, threads: int, work: Callable[[Iterator[slice]], None]
) -> None:
    """Calls `work` on each thread with the pieces of `range(count)` that it draws.

    Threads draw as they go, so a core that is busy elsewhere holds up no other.
    """
    starts, abandoned = itertools.count(0, piece), False

    def pieces() -> Iterator[slice]:
        while not abandoned and (start := next(starts)) < count:
            yield slice(start, min(start + piece, count))

    others = [_pool(os.getpid()).submit(work, pieces()) for _ in range(threads - 1)]
    try:
        work(pieces())
    finally:
        abandoned = True
        for other in others:
            if not other.cancel():
                other.result()


def aligned_floats(count: int) -> Array:
    """Uninitialized memory that starts on a cache line."""
    memory = np.empty(4 * count + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][: 4 * count].view(FLOAT32)
