"""Chooses, for each kernel, the axis that fills the vector lanes and the register tile around it.

Every candidate is priced on a model of a core that does two vector operations, two loads and one
store a cycle. A tile that does not divide its axis is moved back to overlap the one before, so
each kernel has one body and never touches memory outside its tensors.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from orbitalc.codegen.machine import Machine
from orbitalc.loops.nest import PRIMITIVES, Axis, Call, Expr, Kernel, Load, axes_of, walk

_LATENCY = 4
_MOST_ACCUMULATORS = 24
_L1_FLOATS = 6 * 1024


@dataclass(frozen=True)
class Tiling:
    """`unroll` counts vectors along `lane`, and elements along any other axis.

    Both lists of loops run from the outside in. Of `folded`, only the last is unrolled or `lane`.
    """

    lane: Axis | None
    lanes: int
    unroll: Mapping[Axis, int]
    free: tuple[Axis, ...]
    folded: tuple[Axis, ...]

    def stride(self, axis: Axis) -> int:
        return self.lanes if axis is self.lane else 1

    def span(self, axis: Axis) -> int:
        return self.unroll.get(axis, 1) * self.stride(axis)

    def trips(self, axis: Axis) -> int:
        return -(-axis.extent // self.span(axis))

    @property
    def filled(self) -> int:
        """How many lanes hold data."""
        return min(self.lane.extent, self.lanes) if self.lane else 1


def choose_tiling(kernel: Kernel, shared: Sequence[Axis], machine: Machine) -> Tiling:
    return _Search(kernel, shared, machine).best()


@dataclass(frozen=True)
class _Work:
    """The loads and the arithmetic at one point of a loop."""

    loads: list[Load]
    operations: float

    @classmethod
    def of(cls, expressions: list[Expr]) -> _Work:
        calls = [PRIMITIVES[e.function] for e in expressions if isinstance(e, Call)]
        return cls([e for e in expressions if isinstance(e, Load)], sum(calls))


class _Search:
    def __init__(self, kernel: Kernel, shared: Sequence[Axis], machine: Machine) -> None:
        self.machine, self.targets = machine, [store.target for store in kernel.stores]
        address = self.targets[0].address
        free = [axis for axis in axes_of(address) if axis not in shared]
        self.free = tuple(sorted(free, key=lambda axis: -abs(address.step(axis))))
        self.folded = kernel.fold.axes if kernel.fold else ()
        self.body = _Work.of(walk([kernel.fold.body]) if kernel.fold else [])
        self.tail = _Work.of(walk((store.value for store in kernel.stores), into_folds=False))

    def best(self) -> Tiling:
        if len(self.targets) > 1:  # an FFT is laid out for its lanes, and is long enough as it is
            lane = self.free[-1] if self.machine.lanes > 1 else None
            return Tiling(lane, self.machine.lanes, {}, self.free, ())
        candidates = (tiling for lane in self._lanes() for tiling in self._tilings(lane))
        return self._ordered(min(candidates, key=self._cycles))

    def _lanes(self) -> list[Axis | None]:
        """The few axes that waste the fewest lanes and shuffles."""
        lanes, volume = self.machine.lanes, math.prod(axis.extent for axis in self.folded)

        def waste(axis: Axis) -> float:
            def strided(loads: list[Load]) -> int:
                return sum(
                    x.buffer.kind != "constant" and x.address.step(axis) not in (0, 1)
                    for x in loads
                )

            padding = (axis.extent + -axis.extent % lanes) / axis.extent
            ends = 4 * strided(self.tail.loads + self.targets) + 8 * lanes * (axis in self.folded)
            return padding * (1 + 4 * strided(self.body.loads) + ends / volume)

        axes = sorted((*self.free, *self.folded), key=waste) if lanes > 1 else []
        return [axis for axis in axes[:3] if waste(axis) <= 2.5 * waste(axes[0])] or [None]

    def _tilings(self, lane: Axis | None) -> Iterator[Tiling]:
        base = Tiling(lane, self.machine.lanes, {}, self.free, self.folded)
        most = min(self.machine.registers - 2, _MOST_ACCUMULATORS)
        if self.body.operations > 4:
            most = 4
        elif len(self.body.loads) < 2:  # nothing is reused, so the tile only has to hide latency
            most = 8
        factors = {axis: _factors(base.trips(axis), most) for axis in self.free}
        tiles: list[dict[Axis, int]] = [{}]
        tiles += [{axis: count} for axis in self.free for count in factors[axis]]
        for first, second in itertools.combinations(self.free, 2):
            pairs = itertools.product(factors[first], factors[second])
            tiles += [{first: a, second: b} for a, b in pairs if a * b <= most]
        for tile in tiles:
            for inner, count in self._inner_loops(lane, tile):
                folded = tuple(sorted(self.folded, key=lambda axis: axis is inner))
                unroll = {**tile, inner: count} if inner else tile
                yield Tiling(lane, self.machine.lanes, unroll, self.free, folded)

    def _inner_loops(
        self, lane: Axis | None, tile: Mapping[Axis, int]
    ) -> Iterator[tuple[Axis | None, int]]:
        """The innermost folded axis, unrolled where neighbouring steps share loads."""
        if lane in self.folded:
            yield from ((lane, count) for count in (1, 2, 4))
            return
        longest = max(self.folded, key=lambda axis: axis.extent, default=None)
        yield longest, 1
        if longest and longest.extent <= 4:
            yield longest, longest.extent
        for axis, load in itertools.product(self.folded, self.body.loads):
            step = load.address.step(axis)
            if load.buffer.kind == "constant" or not step:
                continue
            if step == 1 and load.address.step(lane) not in (0, 1):
                yield axis, min(axis.extent, 4)
            elif any(
                load.address.step(a) * (self.machine.lanes if a is lane else 1) == step
                for a in tile
            ):
                yield from ((axis, count) for count in range(2, min(axis.extent, 8) + 1))

    def _cycles(self, tiling: Tiling) -> float:
        points = math.prod(tiling.unroll.get(axis, 1) for axis in self.free)
        loads, shuffles = self._traffic(self.tail.loads, tiling, self.free)
        stores, store_shuffles = self._traffic(self.targets, tiling, self.free)
        operations = points * self.tail.operations + shuffles + store_shuffles
        tile = max(operations / 2, loads / 2, stores) + 2 + 0.5 * self.tail.operations / points
        if self.folded:
            tile += self._fold_cycles(tiling, points)
        # Among near ties, less code is better.
        size = math.prod(tiling.unroll.values())
        return tile * math.prod(map(tiling.trips, self.free)) * (1 + size / 2000) + size

    def _fold_cycles(self, tiling: Tiling, points: int) -> float:
        *outer, inner = tiling.folded
        count, axes = tiling.unroll.get(inner, 1), (*self.free, inner)
        across = inner is tiling.lane
        accumulators = points * (count if across else 1)
        sizes = [_distinct(_unrolled(load, tiling, axes))[0] for load in self.body.loads]
        held = sum(sizes) - max(sizes, default=0)
        spilled = max(accumulators + held + 1 - self.machine.registers, 0)
        loads, shuffles = self._traffic(self.body.loads, tiling, axes)
        operations = points * count * max(self.body.operations, 1) + shuffles
        latency = _LATENCY * (1 if across else count)
        step = max(operations / 2, loads / 2, latency) + 0.1 * loads + 0.3 + 3 * spilled
        steps = inner.extent / tiling.span(inner)
        if across:
            steps = math.ceil(inner.extent / tiling.lanes) / count
        horizontal = points * (count + 3 * math.log2(tiling.lanes)) * across
        return (steps * step + 1) * math.prod(axis.extent for axis in outer) + horizontal + 6

    def _traffic(
        self, accesses: list[Load], tiling: Tiling, axes: Sequence[Axis]
    ) -> tuple[float, float]:
        """Memory operations and shuffles for one tile."""
        memory = shuffles = 0.0
        lanes = tiling.lanes
        for access in accesses:
            count, runs, whole_runs = _distinct(_unrolled(access, tiling, axes))
            step = access.address.step(tiling.lane)
            may_overread = access.buffer.kind == "scratch" and access not in self.targets
            if not step or access.buffer.kind == "constant":
                memory += count
            elif step == 1 and tiling.filled == lanes:
                others = (s for axis, s in access.address.terms if axis is not tiling.lane)
                memory += count * (1.5 if any(s % lanes for s in others) else 1)
            elif tiling.filled == lanes and runs < count and (may_overread or whole_runs):
                memory += runs * lanes
                shuffles += runs * (lanes + 4)
            else:
                memory += count * tiling.filled
                shuffles += count * tiling.filled * 1.5
        return memory, shuffles

    def _ordered(self, tiling: Tiling) -> Tiling:
        """Orders the two tiled loops so that less data falls out of the first-level cache."""
        moving = [axis for axis in self.free if tiling.trips(axis) > 1]
        if not self.folded or len(moving) < 2:
            return tiling

        def reloaded(inner: Axis) -> float:
            total = 0.0
            for load in self.body.loads:
                steps = load.address.steps
                inside = [
                    tiling.span(a) if a in moving and a is not inner else a.extent
                    for a in steps
                    if a in self.free
                ]
                folded = [a.extent for a in self.folded if a in steps and not self._slides(load, a)]
                footprint = math.prod(inside + folded)
                cached = footprint <= _L1_FLOATS
                outer = [a for a in moving if a is not inner and (a in steps or not cached)]
                total += footprint * math.prod(map(tiling.trips, outer))
            return total

        reused = [a for a in moving if any(a not in x.address.steps for x in self.body.loads)]
        inner = min(reversed(reused or moving[-1:]), key=reloaded)
        order = sorted(self.free, key=lambda axis: (axis is inner, axis in reused))
        return replace(tiling, free=tuple(order))

    def _slides(self, load: Load, axis: Axis) -> bool:
        return any(load.address.step(other) == load.address.step(axis) for other in self.free)


def _factors(trips: int, most: int) -> list[int]:
    """Unroll counts above 1, leaving out those that only add overlap."""
    counts = range(2, min(trips, most) + 1)
    return [n for n in counts if n == 4 or -(-trips // n) < -(-trips // (n - 1))]


def _unrolled(access: Load, tiling: Tiling, axes: Sequence[Axis]) -> tuple[tuple[int, int], ...]:
    steps = access.address.steps
    unrolled = (axis for axis in tiling.unroll if axis in steps and axis in axes)
    return tuple((steps[axis] * tiling.stride(axis), tiling.unroll[axis]) for axis in unrolled)


@cache
def _distinct(unrolled: tuple[tuple[int, int], ...]) -> tuple[int, int, bool]:
    """How many addresses a tile touches, how many runs of four cover them, and if exactly."""
    offsets = {0}
    for step, count in unrolled:
        offsets = {offset + step * at for offset in offsets for at in range(count)}
    starts = set(runs_of_four(offsets).values())
    return len(offsets), len(starts), all(start + 3 in offsets for start in starts)


def runs_of_four(offsets: set[int]) -> dict[int, int]:
    """For each offset, where the run of four floats that holds it starts."""
    starts: dict[int, int] = {}
    for offset in sorted(offsets):
        if offset not in starts:
            # A short last run moves back over its neighbours, and so stays inside the data.
            whole = (
                s for s in range(offset, offset - 4, -1) if offsets >= {s, s + 1, s + 2, s + 3}
            )
            start = next(whole, offset)
            starts |= {at: start for at in range(offset, start + 4) if at in offsets}
    return starts
