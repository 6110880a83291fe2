"""Places every scratch buffer in one block of memory, reusing space that is no longer needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from orbitalc.loops.nest import Buffer, Program

ALIGNMENT = 16  # floats in a cache line


@dataclass(frozen=True)
class Arena:
    offsets: dict[Buffer, int]
    size: int  # in floats


def plan_arena(program: Program) -> Arena:
    return pack(_lifetimes(program), lambda buffer: buffer.size)


def pack(lifetimes: Mapping[Buffer, tuple[int, int]], floats: Callable[[Buffer], int]) -> Arena:
    """A lifetime is the first and the last moment at which a buffer is needed."""
    placed: dict[Buffer, int] = {}
    for buffer in sorted(lifetimes, key=floats, reverse=True):
        first, last = lifetimes[buffer]
        rivals = [b for b in placed if lifetimes[b][0] <= last and first <= lifetimes[b][1]]
        offset = 0
        for rival in sorted(rivals, key=placed.__getitem__):
            if offset + floats(buffer) > placed[rival]:
                offset = max(offset, placed[rival] + floats(rival) + -floats(rival) % ALIGNMENT)
        placed[buffer] = offset
    # Transposing loads may read a few floats past a buffer, and then discard them.
    size = max((offset + floats(buffer) for buffer, offset in placed.items()), default=0) + 4
    return Arena(placed, size + -size % ALIGNMENT)


def _lifetimes(program: Program) -> dict[Buffer, tuple[int, int]]:
    """The first and last kernel that need each buffer."""
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    start = 0
    for stage in program.stages:
        stop = start + len(stage.kernels) - 1
        # What the earlier kernels of a stage write is rewritten at each turn of its loop.
        local = {store.target.buffer for kernel in stage.kernels[:-1] for store in kernel.stores}
        for now, kernel in enumerate(stage.kernels, start):
            for buffer in dict.fromkeys(access.buffer for access in kernel.accesses):
                if buffer.kind == "scratch":
                    first, last = (
                        (start, stop) if stage.shared and buffer not in local else (now, now)
                    )
                    lifetimes[buffer] = lifetimes.get(buffer, (first, last))[0], last
        start = stop + 1
    return lifetimes
