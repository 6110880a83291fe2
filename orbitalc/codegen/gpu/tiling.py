"""Chooses each kernel's tile, by descent on a model of one multiprocessor.

In a cycle it issues four instructions of a warp and moves one 128-byte wavefront of shared or
cached memory. A warp on its own also waits for each batch of loads.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from orbitalc.codegen.gpu.device import WARP, Team
from orbitalc.codegen.gpu.lowering import VECTOR, GpuProgram
from orbitalc.codegen.gpu.tile import (
    Stream,
    Tile,
    load_width,
    store_runs,
    streams_of,
    table_width,
    unrolled,
)
from orbitalc.loops.nest import Axis, Call, Expr, Fold, Kernel, Load, axes_of, walk

_INSTRUCTIONS = {
    **dict.fromkeys(("neg", "abs"), 0),
    **dict.fromkeys(("add", "sub", "mul"), 1),
    **dict.fromkeys(("max", "min", "if_negative"), 2),
    **dict.fromkeys(("div", "sqrt", "exp", "expm1"), 9),
    **dict.fromkeys(("log", "tanh", "erf"), 22),
}
_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 20)
_UNROLLS = (1, 2, 4, 8, 16, 32, 64)
_LONGEST_BODY = 1600  # instructions
_SHARED_LATENCY, _CACHED_LATENCY, _FAR_LATENCY = 30, 80, 400


def choose_tile(kernel: Kernel, program: GpuProgram, team: Team) -> Tile:
    search = _Search(kernel, program, team)
    return min(map(search.descend, search.starts()), key=search.cycles)


@dataclass
class _Cost:
    """Of straight-line code, for one warp."""

    instructions: float = 0
    wavefronts: float = 0
    values: int = 0  # that it loads
    latency: int = 0


class _Search:
    def __init__(self, kernel: Kernel, program: GpuProgram, team: Team) -> None:
        (store,), self.program, self.team = kernel.stores, program, team
        self.folds, address = kernel.folds, store.target.address
        self.free = sorted(axes_of(address), key=lambda axis: abs(address.step(axis)))
        self.folded = self.folds[0].axes if self.folds else ()
        body = walk(fold.body for fold in self.folds)
        ends = walk([store.value, *(x.start for x in self.folds if x.start)], into_folds=False)
        self.body_loads, self.end_loads = _streams(body), _streams(ends)
        self.body_operations = _instructions(body) + sum(map(_accumulation, self.folds))
        self.end_operations = _instructions(ends) + len(self.folds)
        self.target, self.target_offset = Stream.of(store.target), address.offset
        self.known: dict[object, float] = {}

    def starts(self) -> Iterator[Tile]:
        """Threads run along the axis on which the target or some operand is contiguous."""
        streams = [s for s in (*self.body_loads, *self.end_loads) if s.buffer.kind != "constant"]
        nearest = [
            min(axes, key=lambda axis: abs(stream.steps[axis]))
            for stream in (self.target, *streams)
            if (axes := [axis for axis in self.free if axis in stream.steps])
        ]
        longest = sorted(self.free, key=lambda axis: -axis.extent)[:1]
        orders = {tuple(sorted(self.free, key=lambda x: x is not a)): 0 for a in nearest + longest}
        inner_axes = sorted(self.folded, key=lambda axis: -axis.extent)[:2]
        loops = [tuple(sorted(self.folded, key=lambda x: x is inner)) for inner in inner_axes]
        for free in orders or [()]:
            for folded in loops or [()]:
                unroll = {axis: min(axis.extent, 8) for axis in folded[-1:]}
                yield Tile(free, folded, unroll)
                if folded and free:
                    square = {axis: min(axis.extent, VECTOR) for axis in free[:2]}
                    yield Tile(free, folded, unroll | square)

    def descend(self, tile: Tile) -> Tile:
        while (best := min((tile, *self._neighbours(tile)), key=self.cycles)) is not tile:
            tile = best
        return tile

    def _neighbours(self, tile: Tile) -> Iterator[Tile]:
        def having(axis: Axis, count: int, base: Tile = tile) -> Tile:
            return replace(base, counts={**base.counts, axis: count})

        for axis in tile.free:
            for count in _even_counts(axis.extent):
                yield having(axis, count)
                if axis is tile.free[0] and count > 1:
                    yield having(axis, count, replace(tile, interleaved=not tile.interleaved))
        for axis in tile.folded[:-1]:
            yield from (having(axis, n) for n in _COUNTS if axis.extent % n == 0)
        for axis in tile.folded[-1:]:
            for ways in (ways for ways in _UNROLLS if ways <= min(axis.extent, WARP)):
                most, shared = -(-axis.extent // ways), replace(tile, ways=ways)
                counts = {*_UNROLLS, most, most // 2} if ways == tile.ways else {1, VECTOR, most}
                yield from (
                    having(axis, n, shared) for n in sorted(counts) if 0 < n <= min(most, 96)
                )

    def cycles(self, tile: Tile) -> float:
        axes = *tile.free, *tile.folded
        key = axes, tile.interleaved, tile.ways, *map(tile.count, axes)
        if key not in self.known:
            self.known[key] = self._cycles(tile)
        return self.known[key]

    def _cycles(self, tile: Tile) -> float:
        team, points = self.team, math.prod(map(tile.count, tile.free))
        totals, steps = points * max(len(self.folds), 1), math.prod(map(tile.count, tile.folded))
        size = points * (steps * self.body_operations + self.end_operations + 1)
        spare = team.registers - team.reserved - totals
        if points * steps > 1 and (size > _LONGEST_BODY or self._held(tile) > spare):
            return 1e18 * (size + totals)
        ends, body = self._ends(tile, points), self._loads(self.body_loads, tile, tile.folded)
        body.instructions += points * steps * self.body_operations + 4 * bool(tile.folded)
        turns = math.prod(axis.extent / tile.span(axis) for axis in tile.folded)
        if tile.ways > 1:
            turns = math.ceil(turns)
            shuffles = totals * math.log2(tile.ways)
            ends.instructions += 2 * shuffles
            ends.wavefronts += shuffles
        instructions = ends.instructions + turns * body.instructions
        wavefronts = ends.wavefronts + turns * body.wavefronts
        # Loads that do not fit in the registers wait for an earlier batch.
        room = max(spare, 4)
        waiting = ends.latency * max(1, ends.values / room) + 25 * math.log2(tile.ways)
        waiting += math.ceil(turns) * body.latency * max(1, body.values / room)
        alone = max(1.3 * instructions, 4 * turns * steps) + waiting

        warps = -(-tile.tasks // WARP)
        if team.barrier == "launch":
            rounds = warps * WARP / team.threads
        else:
            warps = -(-warps // team.blocks)
            rounds = -(-warps * WARP // team.threads)
        busy = warps * _overlapped(instructions / 4, wavefronts)
        code = ends.instructions + body.instructions * (1 + (turns % 1 > 0))
        return _overlapped(busy, rounds * alone / team.resident) + code / 4

    def _held(self, tile: Tile) -> int:
        """The most operands that are in registers at once."""
        return sum(
            _live_values(
                unrolled(offsets, _moves(stream, tile, tile.free)),
                tuple((stream.steps.get(axis, 0), tile.count(axis)) for axis in tile.folded),
                stream.widest(tile),
            )
            for stream, offsets in self.body_loads.items()
        )

    def _ends(self, tile: Tile, points: int) -> _Cost:
        """What a thread does before and after its loops."""
        cost, target = self._loads(self.end_loads, tile, ()), self.target
        offsets = unrolled(frozenset([self.target_offset]), _moves(target, tile, tile.free))
        runs = _run_count(offsets, target.widest(tile))
        # Stores go through to the next cache, a sector at a time.
        line = 128 if self._in_shared(target) else 64
        cost.wavefronts += runs * self._wavefronts(target, tile, -(-points // runs), line)
        cost.instructions += points * self.end_operations + runs + 8 + 6 * len(tile.threads)
        return cost

    def _loads(
        self, streams: Mapping[Stream, frozenset[int]], tile: Tile, folded: Iterable[Axis]
    ) -> _Cost:
        cost, axes = _Cost(), (*tile.free, *folded)
        for stream, offsets in streams.items():
            offsets = unrolled(offsets, _moves(stream, tile, axes))
            if stream.buffer.kind == "constant":
                width = table_width(len(offsets))
                loads = -(-len(offsets) // width)
            else:
                width, loads = load_width(offsets, stream.widest(tile))
            cost.instructions += loads + 1 + len(offsets) * (stream.buffer in self.program.half)
            cost.wavefronts += loads * self._wavefronts(stream, tile, width)
            cost.values += loads * width
            cost.latency = max(cost.latency, self._latency(stream))
        return cost

    def _in_shared(self, stream: Stream) -> bool:
        return stream.buffer.kind == "scratch" and self.team.barrier == "block"

    def _latency(self, stream: Stream) -> int:
        if self._in_shared(stream):
            return _SHARED_LATENCY
        reused = stream.buffer.kind == "constant" and self.team.barrier in ("block", "launch")
        return _CACHED_LATENCY if reused else _FAR_LATENCY

    def _wavefronts(self, stream: Stream, tile: Tile, width: int, line: int = 128) -> float:
        size, lanes, packed = self.program.element_bytes(stream.buffer), [], width
        for axis, (count, apart) in tile.threads.items():
            step = stream.steps.get(axis, 0) * apart
            if step and stream.buffer.kind == "constant":
                step, packed = packed, packed * count
            lanes.append((min(count, WARP), step * size))
            if math.prod(count for count, _ in lanes) >= WARP:
                break
        return _wavefronts(tuple(lanes), width * size, 0 if self._in_shared(stream) else line)


@cache
def _live_values(points: frozenset[int], moves: tuple[tuple[int, int], ...], widest: int) -> int:
    """A vector is live from the first unrolled step that reads it to the last."""
    width = load_width(unrolled(points, moves), widest)[0]
    steps = np.ravel(sum(np.ix_(*(np.arange(count) * step for step, count in moves))))
    vectors = (np.add.outer(steps, [*points]) // width).ravel()
    first = np.unique(vectors, return_index=True)[1] // len(points)
    last = len(steps) - np.unique(vectors[::-1], return_index=True)[1] // len(points)
    born, dead = (np.bincount(when, minlength=len(steps) + 1) for when in (first, last))
    return width * int(np.cumsum(born - dead).max())


@cache
def _wavefronts(lanes: tuple[tuple[int, int], ...], size: int, line: int) -> float:
    """For a warp's access of `size` bytes each, to shared memory or to lines of a cache."""
    addresses = [0]
    for count, step in lanes:
        addresses = [address + step * at for at in range(count) for address in addresses][:WARP]
    words = {(address + at) // 4 for address in addresses for at in range(0, size, 4)}
    conflicts = max(Counter(word % WARP for word in words).values())
    lines = len({address // line for address in addresses}) if line else 0
    return max(conflicts, size / 8, lines + 0.5 * (lines > 0 and len(words) > VECTOR))


def _overlapped(first: float, second: float) -> float:
    return max(first, second) + 0.3 * min(first, second)


def _moves(stream: Stream, tile: Tile, axes: Iterable[Axis]) -> tuple[tuple[int, int], ...]:
    unrolling = (axis for axis in axes if axis in stream.steps and tile.count(axis) > 1)
    return tuple((stream.steps[axis] * tile.gap(axis), tile.count(axis)) for axis in unrolling)


@cache
def _run_count(offsets: frozenset[int], widest: int) -> int:
    return len(store_runs(offsets, widest))


@cache
def _even_counts(extent: int) -> list[int]:
    """Leaves out those that only add idle points, unless they keep vectors aligned."""
    fewer = (n for n in _COUNTS[1:] if n % VECTOR == 0 or -(-extent // n) < -(-extent // (n - 1)))
    return [1, *(count for count in fewer if count <= extent)]


def _streams(expressions: list[Expr]) -> dict[Stream, frozenset[int]]:
    return streams_of(expr for expr in expressions if isinstance(expr, Load))


def _instructions(expressions: list[Expr]) -> int:
    return sum(_INSTRUCTIONS[expr.function] for expr in expressions if isinstance(expr, Call))


def _accumulation(fold: Fold) -> int:
    fused = fold.function == "add" and isinstance(fold.body, Call) and fold.body.function == "mul"
    return 0 if fused else _INSTRUCTIONS[fold.function]
