"""Lowers a graph to loop nests that suit a GPU."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from orbitalc.codegen.lower import lower_with
from orbitalc.graph import Graph, Node, Shape, Value
from orbitalc.loops.lowering import Lowering, Margins, Tensor, as_formula
from orbitalc.loops.nest import (
    Affine,
    Buffer,
    Call,
    Expr,
    Fold,
    Kernel,
    Program,
    Store,
    axes_of,
    fold,
    loop,
    substitute,
    walk,
)
from orbitalc.loops.tensors import View

VECTOR = 4  # elements in the widest load
# Only the threads of a warp can share a fold. One with few results and more steps than this is
# cut in two, so that the other warps have work.
_LONGEST_FOLD, _FEW_RESULTS, _STEPS_PER_PART = 2048, 8, 32
# Smaller tables stay in the cache, where halving them would only add conversions.
_SMALLEST_HALVED_TABLE = 8192


@dataclass(frozen=True)
class GpuProgram:
    loops: Program
    half: frozenset[Buffer]  # stored as FP16

    def element_bytes(self, buffer: Buffer) -> int:
        return 2 if buffer in self.half else 4


def lower_for_gpu(
    graph: Graph, half: Collection[Node] = (), half_input: bool = False
) -> GpuProgram:
    """The `half` nodes are stored as FP16, and so are their large weights."""
    loops = _GpuLowering(half)
    program = lower_with(graph, loops)
    stages = [
        replace(
            stage, kernels=tuple(part for kernel in stage.kernels for part in _in_parts(kernel))
        )
        for stage in program.stages
    ]
    weights = {constant for node in half for constant in node.constants}
    tables = [
        buffer
        for buffer, derivation in program.derivations.items()
        if buffer.size >= _SMALLEST_HALVED_TABLE and weights.issuperset(derivation.constants)
    ]
    halved = {*loops.half_buffers, *tables, *program.inputs[:half_input]}
    return GpuProgram(replace(program, stages=tuple(stages)), frozenset(halved))


class _GpuLowering(Lowering):
    most_folds = 16

    def __init__(self, half: Collection[Node]) -> None:
        super().__init__(lanes=1)
        self.half_nodes = half
        self.half_buffers: set[Buffer] = set()

    def row_layout(self, length: int, lead: int) -> tuple[int, int]:
        """An odd number of vectors, so that a column does not fall in one bank."""
        if length < 2 * VECTOR:
            return length, 0
        return VECTOR * (-(-length // VECTOR) | 1), -lead % VECTOR

    def reshaped(self, value: Value, shape: Shape) -> Tensor:
        tensor = self.tensor(value)
        moved = tensor.reshaped(shape) if isinstance(tensor, View) else None
        return moved or as_formula(tensor).merged(shape) or super().reshaped(value, shape)

    def padded(
        self, tensor: Tensor, margins: Margins = (), fill: float = 0.0, inner: int | None = None
    ) -> View:
        view = super().padded(tensor, margins, fill, inner)
        if view is not tensor and any(self.tensors.get(x) is tensor for x in self.half_nodes):
            self.half_buffers.add(view.buffer)
        return view


def _in_parts(kernel: Kernel) -> Iterator[Kernel]:
    """The kernel, or kernels that fold parts of its long axis and then fold those."""
    (store,), whole = kernel.stores, kernel.fold
    free = axes_of(store.target.address)
    results = math.prod(axis.extent for axis in free)
    long = max(whole.axes, key=lambda axis: axis.extent) if whole else None
    if not (whole and long and len(kernel.folds) == 1):
        yield kernel
        return
    if long.extent <= _LONGEST_FOLD or results > _FEW_RESULTS:
        yield kernel
        return
    parts, rest = divmod(long.extent, _STEPS_PER_PART)
    shape = *(axis.extent for axis in free), parts + rest
    partial = View.dense(Buffer(math.prod(shape)), shape)
    index = [Affine(((axis, 1),)) for axis in free]
    others = [Affine(((axis, 1),)) for axis in whole.axes if axis is not long]

    def folded(place: Affine, position: Affine, *over: Affine) -> Kernel:
        body = substitute(whole.body, long, position)
        total = fold(whole.function, [*others, *over], body)
        return Kernel((Store(partial.at(*index, place), total),))

    part, step = loop(parts), loop(_STEPS_PER_PART)
    yield folded(part, step * parts + part, step)
    if rest:
        left = loop(rest)
        yield folded(left + parts, left + parts * _STEPS_PER_PART)
    every = loop(parts + rest)
    total = fold(whole.function, [every], partial.at(*index, every), whole.start)
    yield Kernel((Store(store.target, _with_fold(store.value, total)),))


def _with_fold(root: Expr, total: Expr) -> Expr:
    new: dict[Expr, Expr] = {}
    for expr in walk([root], into_folds=False):
        if isinstance(expr, Call):
            new[expr] = Call(expr.function, tuple(new[operand] for operand in expr.arguments))
        else:
            new[expr] = total if isinstance(expr, Fold) else expr
    return new[root]
