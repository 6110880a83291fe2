"""Renders one tiled kernel as a C function."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from orbitalc.codegen.c_syntax import c_call, c_float, c_sum
from orbitalc.codegen.tiling import Tiling, runs_of_four
from orbitalc.graph import Array
from orbitalc.loops.nest import (
    NEUTRAL,
    Affine,
    Axis,
    Buffer,
    Call,
    Expr,
    Fold,
    Kernel,
    Load,
    Number,
    walk,
)

# Where one copy of the unrolled body lies in its tile.
Point = Mapping[Axis, int]


@dataclass(frozen=True)
class Function:
    """Each argument is a place in a buffer, and may depend on the stage's shared axes."""

    parameters: tuple[str, ...]
    body: tuple[str, ...]
    arguments: tuple[Load, ...]


@dataclass(frozen=True)
class _Loop:
    counter: str
    axis: Axis
    positions: Array
    position: str


def render_kernel(
    kernel: Kernel, shared: Sequence[Axis], tiling: Tiling, constants: Mapping[Buffer, Array]
) -> Function:
    return _Renderer(kernel, shared, tiling, constants).render()


class _Renderer:
    def __init__(
        self,
        kernel: Kernel,
        shared: Sequence[Axis],
        tiling: Tiling,
        constants: Mapping[Buffer, Array],
    ) -> None:
        self.kernel, self.shared, self.tiling, self.constants = kernel, shared, tiling, constants
        self.lines: list[str] = []
        self.loops: list[_Loop] = []
        self.parameters: list[str] = []
        self.arguments: list[Load] = []
        self.pointers: dict[tuple[Buffer, object], tuple[str, int]] = {}
        self.names = itertools.count()

    def render(self) -> Function:
        tiling, stores = self.tiling, self.kernel.stores
        for access in sorted(self.kernel.accesses, key=lambda access: access.address.offset):
            if access.buffer.kind != "constant":
                self._pointer(access)
        points = _points({axis: self._offsets(axis) for axis in tiling.free})
        with ExitStack() as nest:
            for axis in tiling.free:
                nest.enter_context(self.loop(axis, tiling.trips(axis)))
            fold = self.kernel.fold
            block = _Block(self, points, self._fold(fold, points) if fold else [])
            block.store([(store.target, store.value) for store in stores])
        return Function(tuple(self.parameters), tuple(self.lines), tuple(self.arguments))

    def line(self, text: str) -> None:
        self.lines.append("    " * (len(self.loops) + 1) + text)

    def define(self, text: str, stem: str = "v") -> str:
        name = f"{stem}{next(self.names)}"
        self.line(f"vec {name} = {text};")
        return name

    @contextmanager
    def loop(self, axis: Axis, trips: int) -> Iterator[None]:
        if trips == 1:
            yield
            return
        span, counter = self.tiling.span(axis), f"i{len(self.loops)}"
        positions = np.minimum(np.arange(trips) * span, axis.extent - span)
        self.line(f"for (ptrdiff_t {counter} = 0; {counter} < {trips}; ++{counter}) {{")
        position = c_sum([(counter, span)])
        if trips * span > axis.extent:
            position = f"at_most({position}, {axis.extent - span})"
        self.loops.append(_Loop(counter, axis, positions, position))
        yield
        self.loops.pop()
        self.line("}")

    def _offsets(self, axis: Axis) -> list[int]:
        stride = self.tiling.stride(axis)
        offsets = range(0, self.tiling.span(axis), stride)
        return [min(offset, max(axis.extent - stride, 0)) for offset in offsets]

    def _fold(self, fold: Fold, points: list[Point]) -> list[str]:
        """Emits the folded loops, and returns the result at each point."""
        *outer, inner = self.tiling.folded
        across, neutral = inner is self.tiling.lane, f"splat({c_float(NEUTRAL[fold.function])})"
        stride, span = self.tiling.stride(inner), self.tiling.span(inner)
        ways = min(span, inner.extent + stride - 1) // stride if across else 1
        before = _Block(self, points)
        firsts = [
            before.value(fold.start, at) if fold.start else neutral for at in range(len(points))
        ]
        totals = [
            [self.define(neutral if across else x, "total") for _ in range(ways)] for x in firsts
        ]

        def steps(starts: range) -> None:
            offsets = [min(start, max(inner.extent - stride, 0)) for start in starts]
            work = [(at, way) for way in range(len(starts)) for at in range(len(points))]
            block = _Block(self, [{**points[at], inner: offsets[way]} for at, way in work])
            for index in block.order(fold.body):
                (at, way), value = work[index], block.value(fold.body, index)
                total, start = totals[at][way % ways], starts[way]
                if start + stride > inner.extent:  # some lanes were counted already, or are empty
                    lanes = start - offsets[way], inner.extent - offsets[way]
                    value = f"keep_lanes({value}, {lanes[0]}, {lanes[1]}, {neutral})"
                self.line(f"{total} = {c_call(fold.function, [total, value])};")

        with ExitStack() as nest:
            for axis in outer:
                nest.enter_context(self.loop(axis, axis.extent))
            if whole := inner.extent // span:
                if whole >= 8 and span == stride:
                    self.line("#pragma GCC unroll 2")
                with self.loop(inner, whole):
                    steps(range(0, span, stride))
            steps(range(whole * span, inner.extent, stride))
        if not across:
            return [total for (total,) in totals]
        results = []
        for (total, *others), first in zip(totals, firsts, strict=True):
            for other in others:
                self.line(f"{total} = {c_call(fold.function, [total, other])};")
            whole_vector = f"{fold.function}_across({total})"
            results.append(self.define(c_call(fold.function, [first, whole_vector])))
        return results

    def _parameter(self, argument: Load, written: bool = False) -> str:
        stem = "y" if written else "w" if argument.buffer.kind == "constant" else "x"
        name = f"{stem}{len(self.arguments)}"
        self.parameters.append(f"{'' if written else 'const '}float *restrict {name}")
        self.arguments.append(argument)
        return name

    def _pointer(self, access: Load) -> tuple[str, int]:
        """The parameter through which to reach an access, and the offset that it already holds."""
        outside = tuple(term for term in access.address.terms if term[0] in self.shared)
        key, offset = (access.buffer, outside), access.address.offset
        if key not in self.pointers:
            written = access.buffer is self.kernel.stores[0].target.buffer
            name = self._parameter(Load(access.buffer, Affine(outside, offset)), written)
            self.pointers[key] = name, offset
        return self.pointers[key]

    def base(self, access: Load) -> tuple[str, int]:
        """A pointer expression for the current turn of the loops, and the offset left over."""
        name, held = self._pointer(access)
        terms = [(loop.position, access.address.step(loop.axis)) for loop in self.loops]
        return c_sum([(name, 1), *terms]), access.address.offset - held

    def packed(self, load: Load, offsets: Sequence[int]) -> str:
        """Lays a constant out in the order in which the loops will read it."""
        address, values = load.address, self.constants[load.buffer]
        shared = [axis for axis in self.shared if address.step(axis)]
        loops = [loop for loop in self.loops if address.step(loop.axis)]
        grids = [np.arange(axis.extent) * address.step(axis) for axis in shared]
        grids += [loop.positions * address.step(loop.axis) for loop in loops]
        grids.append(np.array(offsets) + address.offset)
        if step := address.step(self.tiling.lane):
            grids.append(np.minimum(np.arange(self.tiling.lanes), self.tiling.filled - 1) * step)
        table = values[sum(np.ix_(*grids))]
        strides = [math.prod(table.shape[axis + 1 :]) for axis in range(table.ndim)]
        buffer = Buffer(table.size, "constant", table.ravel())
        name = self._parameter(Load(buffer, Affine(tuple(zip(shared, strides, strict=False)))))
        counters = [loop.counter for loop in loops]
        return c_sum([(name, 1), *zip(counters, strides[len(shared) :], strict=False)])


class _Block:
    """Straight-line code for the points of one tile, which loads each address once."""

    def __init__(self, out: _Renderer, points: list[Point], folds: Sequence[str] = ()) -> None:
        self.out, self.points, self.folds, self.tiling = out, points, folds, out.tiling
        self.values: dict[tuple[Expr, int], str] = {}
        self.loaded: dict[tuple[Load, int], str] = {}
        self.offsets: dict[Load, list[int]] = {}
        self.tables: dict[Load, tuple[str, list[int]]] = {}

    def _offsets(self, access: Load) -> list[int]:
        if access not in self.offsets:
            step = access.address.step
            self.offsets[access] = [sum(step(a) * n for a, n in p.items()) for p in self.points]
        return self.offsets[access]

    def order(self, body: Expr) -> list[int]:
        """Streams through the operand with more values, so that the other stays in registers."""
        loads = [self._offsets(expr) for expr in walk([body]) if isinstance(expr, Load)]
        streamed = max(loads, key=lambda offsets: len(set(offsets)), default=[0] * len(self.points))
        return sorted(range(len(self.points)), key=streamed.__getitem__)

    def value(self, expr: Expr, at: int) -> str:
        if isinstance(expr, Number):
            return f"splat({c_float(expr.value)})"
        if isinstance(expr, Load):
            return self._load(expr, self._offsets(expr)[at])
        if isinstance(expr, Fold):
            return self.folds[at]
        assert isinstance(expr, Call)
        if (expr, at) not in self.values:
            arguments = [self.value(argument, at) for argument in expr.arguments]
            self.values[expr, at] = self.out.define(c_call(expr.function, arguments))
        return self.values[expr, at]

    def _load(self, load: Load, offset: int) -> str:
        if (load, offset) in self.loaded:
            return self.loaded[load, offset]
        step, tiling = load.address.step(self.tiling.lane), self.tiling
        if load.buffer.kind == "constant":
            if load not in self.tables:
                slots = list(dict.fromkeys(self._offsets(load)))
                self.tables[load] = self.out.packed(load, slots), slots
            base, slots = self.tables[load]
            place = c_sum([(base, 1)], slots.index(offset) * (tiling.lanes if step else 1))
            text = f"load({place})" if step else f"splat(*({place}))"
        elif run := self._run(load, offset, may_overread=load.buffer.kind == "scratch"):
            name = f"run{next(self.out.names)}"
            self.out.line(f"vec4 {name} = load_transposed({self._place(load, run.start)}, {step});")
            self.loaded |= {(load, at): f"{name}.v[{at - run.start}]" for at in run}
            return self.loaded[load, offset]
        elif step == 1 and tiling.filled == tiling.lanes:
            text = f"load({self._place(load, offset)})"
        elif step:
            text = f"gather({self._place(load, offset)}, {step}, {tiling.filled})"
        else:
            text = f"splat(*({self._place(load, offset)}))"
        reused = step and self._offsets(load).count(offset) > 1
        self.loaded[load, offset] = self.out.define(f"held({text})" if reused else text)
        return self.loaded[load, offset]

    def _place(self, access: Load, offset: int) -> str:
        base, rest = self.out.base(access)
        return c_sum([(base, 1)], rest + offset)

    def _run(self, access: Load, offset: int, may_overread: bool) -> range | None:
        """Four neighbouring floats that one transposition moves for every lane at once."""
        if (
            access.address.step(self.tiling.lane) in (0, 1)
            or self.tiling.filled < self.tiling.lanes
        ):
            return None
        offsets = set(self._offsets(access))
        start = runs_of_four(offsets)[offset]
        run = range(start, start + 4)
        return run if len(offsets.intersection(run)) >= (2 if may_overread else 4) else None

    def store(self, stores: list[tuple[Load, Expr]]) -> None:
        # Arithmetic keeps the order it was made in, and each value is stored as soon as it exists.
        targets: dict[Expr, list[Load]] = {}
        for target, value in stores:
            targets.setdefault(value, []).append(target)
        for expr in walk(targets, into_folds=False):
            if isinstance(expr, Call) and len(stores) > 1:
                self.value(expr, 0)
            for target in targets.get(expr, []):
                self._store(target, expr)

    def _store(self, target: Load, expr: Expr) -> None:
        step, tiling = target.address.step(self.tiling.lane), self.tiling
        points = {offset: at for at, offset in enumerate(self._offsets(target))}
        done: set[int] = set()
        for offset, at in points.items():
            if offset in done:
                continue
            if run := self._run(target, offset, may_overread=False):
                done.update(run)
                values = ", ".join(self.value(expr, points[one]) for one in run)
                self.out.line(
                    f"store_transposed({self._place(target, run.start)}, {step}, {values});"
                )
            elif step == 1 and tiling.filled == tiling.lanes:
                self.out.line(f"store({self._place(target, offset)}, {self.value(expr, at)});")
            else:
                count, value = tiling.filled if step else 1, self.value(expr, at)
                self.out.line(f"scatter({self._place(target, offset)}, {step}, {count}, {value});")


def _points(offsets: Mapping[Axis, list[int]]) -> list[Point]:
    return [dict(zip(offsets, at, strict=True)) for at in itertools.product(*offsets.values())]
