"""How the points of a kernel are shared among threads, and what one thread then touches."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from orbitalc.codegen.gpu.lowering import VECTOR
from orbitalc.loops.nest import Axis, Buffer, Load


@dataclass(frozen=True)
class Tile:
    """A thread computes `counts` points along each free axis, and unrolls as many folded steps.

    Neighbouring threads differ along the first of `free`. If `interleaved`, they also take
    neighbouring points there, and a thread's own lie far apart. The last of `folded` is the
    innermost loop, which `ways` neighbouring threads share.
    """

    free: tuple[Axis, ...]
    folded: tuple[Axis, ...]
    counts: Mapping[Axis, int]
    interleaved: bool = False
    ways: int = 1

    def count(self, axis: Axis) -> int:
        return self.counts.get(axis, 1)

    @cached_property
    def threads(self) -> dict[Axis, tuple[int, int]]:
        """For each axis that threads divide, fastest first: how many, and how far apart."""
        shared = {axis: (self.ways, self.count(axis)) for axis in self.folded[-1:]}
        own = {
            axis: (
                -(-axis.extent // self.count(axis)),
                1 if self._weaves(axis) else self.count(axis),
            )
            for axis in self.free
        }
        return {axis: split for axis, split in (shared | own).items() if split[0] > 1}

    @property
    def tasks(self) -> int:
        return math.prod(count for count, _ in self.threads.values())

    def span(self, axis: Axis) -> int:
        """How far one turn of a folded axis' loop goes."""
        return self.count(axis) * (self.ways if axis is self.folded[-1] else 1)

    def gap(self, axis: Axis) -> int:
        """The distance between a thread's own points."""
        return -(-axis.extent // self.count(axis)) if self._weaves(axis) else 1

    def moves(self, steps: Mapping[Axis, int]) -> list[int]:
        """The amounts by which threads and loops shift an address with these steps."""
        looped = [axis for axis in self.folded if self.span(axis) < axis.extent]
        moves = [steps.get(axis, 0) * apart for axis, (_, apart) in self.threads.items()]
        return moves + [steps.get(axis, 0) * self.span(axis) for axis in looped]

    def _weaves(self, axis: Axis) -> bool:
        return self.interleaved and axis is self.free[0]


@dataclass(frozen=True)
class Stream:
    """Accesses to one buffer that differ only in their offsets."""

    buffer: Buffer
    terms: tuple[tuple[Axis, int], ...]

    @classmethod
    def of(cls, access: Load) -> Stream:
        return cls(access.buffer, access.address.terms)

    @cached_property
    def steps(self) -> Mapping[Axis, int]:
        return dict(self.terms)

    def widest(self, tile: Tile) -> int:
        """The widest access that is always aligned. The caller's arrays may start anywhere."""
        return math.gcd(VECTOR, *tile.moves(self.steps)) if self.buffer.kind == "scratch" else 1


def streams_of(accesses: Iterable[Load]) -> dict[Stream, frozenset[int]]:
    streams: dict[Stream, set[int]] = {}
    for access in accesses:
        streams.setdefault(Stream.of(access), set()).add(access.address.offset)
    return {stream: frozenset(offsets) for stream, offsets in streams.items()}


@cache
def unrolled(offsets: frozenset[int], moves: tuple[tuple[int, int], ...]) -> frozenset[int]:
    """The offsets, each also moved up to `count` - 1 times by each `step`."""
    for step, count in moves:
        offsets = frozenset(offset + step * at for offset in offsets for at in range(count))
    return offsets


@cache
def load_width(offsets: frozenset[int], widest: int) -> tuple[int, int]:
    """The narrowest width that needs the fewest loads, and how many."""
    widths = [width for width in (1, 2, VECTOR) if width <= widest]
    loads, width = min((len({offset // width for offset in offsets}), width) for width in widths)
    return width, loads


def store_runs(offsets: Collection[int], widest: int) -> list[range]:
    """Aligned runs that cover exactly these offsets."""
    runs: list[range] = []
    for offset in sorted(offsets):
        if not runs or offset >= runs[-1].stop:
            aligned = (w for w in (VECTOR, 2, 1) if w <= widest and offset % w == 0)
            candidates = (range(offset, offset + width) for width in aligned)
            runs.append(next(run for run in candidates if all(x in offsets for x in run)))
    return runs


def table_width(slots: int) -> int:
    """The widest load of a packed table that wastes little."""
    return next(width for width in (VECTOR, 2, 1) if -slots % width <= slots // 3)
