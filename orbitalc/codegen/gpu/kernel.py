"""Renders one tiled kernel as a CUDA function, which a thread calls with its task's number.

A tile that does not divide its axis hangs over the end. Those points are computed and not stored,
and a load that could then leave its buffer is guarded.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from orbitalc.codegen.c_syntax import c_call, c_float, c_sum
from orbitalc.codegen.gpu.device import WARP
from orbitalc.codegen.gpu.lowering import GpuProgram
from orbitalc.codegen.gpu.tile import Stream, Tile, load_width, store_runs, table_width
from orbitalc.graph import Array
from orbitalc.loops.nest import NEUTRAL, Axis, Buffer, Call, Expr, Kernel, Load, Number, walk

# Where one copy of the unrolled body lies in its tile.
Point = Mapping[Axis, int]


@dataclass(frozen=True)
class Argument:
    """A buffer, or the elements of a constant one in the order in which threads read them."""

    buffer: Buffer
    positions: Array | None = None


@dataclass(frozen=True)
class Function:
    parameters: tuple[str, ...]
    body: tuple[str, ...]
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class _Variable:
    """It counts to `count`, and each of its steps moves `apart` along `axis`."""

    name: str
    axis: Axis
    count: int
    apart: int


def render_kernel(kernel: Kernel, tile: Tile, program: GpuProgram) -> Function:
    return _Renderer(kernel, tile, program).render()


class _Renderer:
    def __init__(self, kernel: Kernel, tile: Tile, program: GpuProgram) -> None:
        self.kernel, self.tile, self.program = kernel, tile, program
        self.lines: list[str] = []
        self.parameters, self.names = ["unsigned task"], itertools.count()
        self.arguments: list[Argument] = []
        self.pointers: dict[Buffer, str] = {}
        self.loops: list[_Variable] = []
        self.coordinates = {
            axis: _Variable(f"t{at}", axis, *split)
            for at, (axis, split) in enumerate(tile.threads.items())
        }

    def render(self) -> Function:
        tile, (store,) = self.tile, self.kernel.stores
        conditions = self._find_coordinates()
        points = _points({a: [at * tile.gap(a) for at in range(tile.count(a))] for a in tile.free})
        totals = self._folds(points) if tile.folded else {}
        if conditions:
            self.line(f"if (!({' && '.join(conditions)})) return;")
        tail = _Block(self, points, walk([store.value], into_folds=False), totals)
        self._store(
            store.target, points, [tail.value(store.value, at) for at in range(len(points))]
        )
        return Function(tuple(self.parameters), tuple(self.lines), tuple(self.arguments))

    def line(self, text: str) -> None:
        self.lines.append("    " * (len(self.loops) + 1) + text)

    def define(self, text: str, kind: str = "const float", stem: str = "v") -> str:
        name = f"{stem}{next(self.names)}"
        self.line(f"{kind} {name} = {text};")
        return name

    def _pointer(self, argument: Argument) -> str:
        buffer = argument.buffer
        if argument.positions is not None or buffer not in self.pointers:
            written = buffer is self.kernel.stores[0].target.buffer
            stem = "y" if written else "x" if argument.positions is None else "w"
            self.pointers[buffer] = name = f"{stem}{len(self.arguments)}"
            kind = "fp16" if buffer in self.program.half else "float"
            self.parameters.append(f"{'' if written else 'const '}{kind} *{name}")
            self.arguments.append(argument)
        return self.pointers[buffer]

    def variables(self, stream: Stream) -> list[_Variable]:
        """Those that move the stream, with the one that neighbouring threads differ in last."""
        every = (*self.loops, *reversed(self.coordinates.values()))
        return [variable for variable in every if variable.axis in stream.steps]

    def index(self, stream: Stream) -> str:
        return c_sum([(x.name, x.apart * stream.steps[x.axis]) for x in self.variables(stream)])

    def place(self, argument: Argument, index: str) -> str:
        """One pointer for many accesses, so that their offsets go into the instructions."""
        return self.define(f"{self._pointer(argument)} + ({index})", "const auto", "at")

    def _find_coordinates(self) -> list[str]:
        """Returns what a thread that only helped with a fold fails, before it would store."""
        tasks, conditions = self.tile.tasks, []
        if self.tile.ways > 1:
            conditions.append("t0 == 0")
        if tasks % WARP and self.tile.ways > 1:
            # Every thread of the warp must reach the shuffles.
            conditions.append(self.define(f"task < {tasks}", "const bool", "real"))
            self.line(f"task = {conditions[-1]} ? task : 0;")
        elif tasks % WARP:
            self.line(f"if (task >= {tasks}) return;")
        faster = 1
        for variable in self.coordinates.values():
            whole = faster * variable.count == tasks
            text = "task" + f" / {faster}" * (faster > 1) + f" % {variable.count}" * (not whole)
            self.line(f"const int {variable.name} = {text};")
            faster *= variable.count
        return conditions

    def _inside(self, point: Point, axes: Iterable[Axis]) -> str:
        """The condition for a point to lie inside these axes, if it might not."""
        conditions = []
        for axis in axes:
            if variable := self.coordinates.get(axis):
                limit = -((point[axis] - axis.extent) // variable.apart)
                conditions += [f"{variable.name} < {limit}"] * (limit < variable.count)
        return " && ".join(conditions)

    @contextmanager
    def _loop(self, axis: Axis, turns: int) -> Iterator[None]:
        if turns == 1:
            yield
            return
        name = f"i{len(self.loops)}"
        self.line("#pragma unroll 1")
        self.line(f"for (int {name} = 0; {name} < {turns}; ++{name}) {{")
        self.loops.append(_Variable(name, axis, turns, self.tile.span(axis)))
        yield
        self.loops.pop()
        self.line("}")

    def _folds(self, points: list[Point]) -> dict[tuple[Expr, int], str]:
        """Emits the loops, and returns each fold's result at each point."""
        tile, folds, alone = self.tile, self.kernel.folds, self.tile.ways == 1
        before = _Block(self, points, walk(fold.start for fold in folds if fold.start))
        totals, starts = {}, {}
        for key in itertools.product(folds, range(len(points))):
            fold, at = key
            neutral = c_float(NEUTRAL[fold.function])
            starts[key] = before.value(fold.start, at) if fold.start else neutral
            totals[key] = self.define(starts[key] if alone else neutral, "float", "total")
        *outer, inner = tile.folded

        def steps(first: int, stop: int, ragged: bool) -> None:
            places = _points(
                {**{a: range(tile.count(a)) for a in outer}, inner: range(first, stop)}
            )
            work: list[Point] = [{**place, **point} for place in places for point in points]
            block = _Block(self, work, walk(fold.body for fold in folds))
            for index, point in enumerate(work):
                inside = self._inside(point, [inner] * ragged)
                for fold in folds:
                    total = totals[fold, index % len(points)]
                    update = c_call(fold.function, [total, block.value(fold.body, index)])
                    self.line(f"if ({inside}) " * bool(inside) + f"{total} = {update};")

        with ExitStack() as nest:
            for axis in outer:
                nest.enter_context(self._loop(axis, axis.extent // tile.count(axis)))
            turns, rest = divmod(inner.extent, tile.span(inner))
            if turns:
                with self._loop(inner, turns):
                    steps(0, tile.count(inner), ragged=False)
            if rest:
                first = inner.extent - rest
                steps(first, first + min(rest, tile.count(inner)), ragged=True)
        for (fold, at), total in () if alone else totals.items():
            for distance in (2**bit for bit in range(int(math.log2(tile.ways)))):
                other = f"neighbour({total}, {distance})"
                self.line(f"{total} = {c_call(fold.function, [total, other])};")
            self.line(f"{total} = {c_call(fold.function, [starts[fold, at], total])};")
        return {(fold, at): total for (fold, at), total in totals.items()}

    def _store(self, target: Load, points: list[Point], values: list[str]) -> None:
        stream, by_condition = Stream.of(target), dict[str, dict[int, str]]()
        for point, value in zip(points, values, strict=True):
            inside = self._inside(point, self.tile.free)
            by_condition.setdefault(inside, {})[_offset(target, point)] = value
        place = self.place(Argument(target.buffer), self.index(stream))
        for inside, stored in by_condition.items():
            for run in store_runs(stored, stream.widest(self.tile)):
                arguments = [place, str(run.start), *(stored[at] for at in run)]
                self.line(f"if ({inside}) " * bool(inside) + f"store({', '.join(arguments)});")


class _Block:
    """Straight-line code for some points, which loads each address once, at its first use."""

    def __init__(
        self,
        out: _Renderer,
        points: list[Point],
        expressions: list[Expr],
        totals: Mapping[tuple[Expr, int], str] | None = None,
    ) -> None:
        self.out, self.points, self.values = out, points, dict(totals or {})
        loads = [expr for expr in expressions if isinstance(expr, Load)]
        offsets: dict[Stream, dict[int, None]] = {}
        for point, load in itertools.product(points, loads):
            offsets.setdefault(Stream.of(load), {})[_offset(load, point)] = None
        self.readers = {
            stream: _Reader(out, stream, list(used)) for stream, used in offsets.items()
        }

    def value(self, expr: Expr, at: int) -> str:
        if isinstance(expr, Number):
            return c_float(expr.value)
        if isinstance(expr, Load):
            return self.readers[Stream.of(expr)].element(_offset(expr, self.points[at]))
        if (expr, at) not in self.values:
            assert isinstance(expr, Call)
            arguments = [self.value(argument, at) for argument in expr.arguments]
            self.values[expr, at] = self.out.define(c_call(expr.function, arguments))
        return self.values[expr, at]


class _Reader:
    """Loads the elements of one stream in whole vectors."""

    def __init__(self, out: _Renderer, stream: Stream, offsets: list[int]) -> None:
        self.out, self.buffer, self.vectors = out, stream.buffer, dict[int, str]()
        variables = out.variables(stream)
        reaches = [(x.count - 1) * x.apart * stream.steps[x.axis] for x in variables]
        self.lowest, self.highest = (sum(bound(x, 0) for x in reaches) for bound in (min, max))
        self.slots: dict[int, int] | None = None
        if self.buffer.kind == "constant":
            self._pack(stream, variables, offsets)
        else:
            self.width = self.pitch = load_width(frozenset(offsets), stream.widest(out.tile))[0]
            self.index = out.index(stream)
            self.place = out.place(Argument(self.buffer), self.index)

    def _pack(self, stream: Stream, variables: Sequence[_Variable], offsets: list[int]) -> None:
        """Lays a table out as loops x vectors x threads x width, so that a warp reads one run."""
        self.width, self.slots = table_width(len(offsets)), {x: at for at, x in enumerate(offsets)}
        vectors = np.pad(offsets, (0, -len(offsets) % self.width), "edge").reshape(-1, self.width)
        grids = [np.arange(x.count) * x.apart * stream.steps[x.axis] for x in variables]
        loops = sum(variable in self.out.loops for variable in variables)
        table = np.moveaxis(np.add.outer(sum(np.ix_(*grids)), vectors), -2, loops)
        strides = [math.prod(table.shape[axis + 1 :]) for axis in range(table.ndim - 1)]
        self.pitch = strides.pop(loops)
        positions = table.ravel().clip(0, self.buffer.size - 1)
        terms = list(zip((variable.name for variable in variables), strides, strict=True))
        self.place = self.out.place(Argument(self.buffer, positions), c_sum(terms))

    def element(self, offset: int) -> str:
        vector, lane = divmod(offset if self.slots is None else self.slots[offset], self.width)
        if vector not in self.vectors:
            start = vector * self.pitch
            arguments = [self.place, str(start)]
            safe = start + self.lowest >= 0 and start + self.highest < self.buffer.size
            if self.slots is None and not safe:
                arguments.append(f"unsigned({self.index} + {start}) < {self.buffer.size}")
            text = f"load<{self.width}>({', '.join(arguments)})"
            self.vectors[vector] = self.out.define(text, "const auto")
        return f"{self.vectors[vector]}[{lane}]"


def _offset(access: Load, point: Point) -> int:
    return access.address.offset + sum(step * point.get(a, 0) for a, step in access.address.terms)


def _points(offsets: Mapping[Axis, Sequence[int]]) -> list[Point]:
    return [dict(zip(offsets, at, strict=True)) for at in itertools.product(*offsets.values())]
