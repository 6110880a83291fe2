"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from orbitalc.graph import Constant, Node, Shape, Value
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import fold, index_over, loop
from orbitalc.loops.tensors import Formula, View
from orbitalc.ops.arithmetic import binary, one_trial_of
from orbitalc.ops.base import Axes, Op, broadcast_shape, require
from orbitalc.ops.bounds import AffineMap, Bounds, applied, magnitudes
from orbitalc.ops.filters import FilterTrace, Labels, Mixing, spread
from orbitalc.ops.layout import rearrange, swap_last, with_rank
from orbitalc.ops.quantization import written_weight
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term


@dataclass(frozen=True)
class LastAxisOp(Op):
    """An operator that acts along the last axis, with constants that know no other."""

    def before(self, axes: Axes, rank: int) -> Op | None:
        return self if axes[-1] == rank - 1 else None


@dataclass(frozen=True)
class Linear(LastAxisOp):
    """Inputs: the tensor, a weight of outputs x inputs, and maybe a bias."""

    def infer(self, *shapes: Shape) -> Shape:
        x, weight, *bias = shapes
        require(x[-1:] == weight[1:], f"a weight of shape {weight} does not fit shape {x}")
        require(bias in ([], [weight[:1]]), f"its bias does not fit {weight[0]} outputs")
        return (*x[:-1], weight[0])

    def macs(self, node: Node) -> int:
        return node.size * node.source.shape[-1]

    def write(self, node: Node, out: OnnxWriter) -> str:
        weight, *bias = node.constants
        if len(node.shape) == 1:
            return out.add("Gemm", node.source, written_weight(out, node, weight), *bias, transB=1)
        product = out.add("MatMul", node.source, written_weight(out, node, swap_last(weight), 1))
        return out.add("Add", product, *bias) if bias else product

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        from torch.nn.functional import linear

        return linear(*inputs)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        x, weight, *bias = map(loops.view, node.inputs)
        index, inner = index_over(node.shape), loop(x.shape[-1])
        product = x.at(*index[:-1], inner) * weight.at(index[-1], inner)
        total = fold("add", [inner], product, bias[0].at(index[-1]) if bias else None)
        return Formula(node.shape, index, total, _vector_axis(x, loops.lanes))

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow.then(Linear(), swap_last(inputs[1].value))]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        weight, last = magnitudes(inputs[1]), len(result.shape) - 1
        return AffineMap(
            lambda x: x.then(self, weight),
            weight.shape[1],
            lambda x: x.reduced("Max", last).expanded(result.shape),
        )

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        *leading, inputs = filters[node.source]
        outputs = filters.create(node, node.shape[-1])
        filters.bind(node, 1, (outputs, inputs))
        filters.bind(node, 2, (outputs,))
        energy = np.square(node.constants[0].array, dtype=float)
        filters.mixings.append(Mixing(node.source, len(leading), energy, outputs))
        return (*leading, outputs)


@dataclass(frozen=True)
class MatMul(Op):
    """A batched product of two operands of the same rank, at least 2."""

    def infer(self, *shapes: Shape) -> Shape:
        left, right = shapes
        require(left[-1] == right[-2], f"shapes {left} and {right} cannot be multiplied")
        return (*broadcast_shape(left[:-2], right[:-2]), left[-2], right[-1])

    def macs(self, node: Node) -> int:
        return node.size * node.inputs[0].shape[-1]

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add("MatMul", *node.inputs)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        return inputs[0] @ inputs[1]

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        left, last = loops.view(node.inputs[0]), len(node.shape) - 1
        along = _vector_axis(left, loops.lanes) if isinstance(node.inputs[0], Node) else last
        if along == last and isinstance(node.inputs[1], Node):
            right = loops.padded(loops.tensor(node.inputs[1]), inner=last)
        else:
            right = loops.view(node.inputs[1])
        left, right = (x.broadcast((*node.shape[:-2], *x.shape[-2:])) for x in (left, right))
        index, inner = index_over(node.shape), loop(left.shape[-1])
        *batch, row, column = index
        total = fold("add", [inner], left.at(*batch, row, inner) * right.at(*batch, inner, column))
        return Formula(node.shape, index, total, along)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        left, right = (swap_last(x.value) for x in inputs)
        shares = flow.then(self, right), flow.then(lambda flow: self(left, flow))
        return [share.summed_to(x.shape) for share, x in zip(shares, inputs, strict=True)]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        if not result.node.constants:
            return None
        left, right = (x.value if isinstance(x.value, Node) else magnitudes(x) for x in inputs)
        summed = len(result.shape) - (1 if isinstance(left, Node) else 2)
        return AffineMap(
            lambda x: applied(self(left, right), [x]),
            left.shape[-1],
            lambda x: x.reduced("Max", summed).expanded(result.shape),
        )

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        left, right = node.inputs
        row, column = len(node.shape) - 2, len(node.shape) - 1
        batch = [
            filters.meet(node, [(left, axis), (right, axis)], node.shape[axis])
            for axis in range(row)
        ]
        inner = filters.meet(node, [(left, column), (right, row)], left.shape[-1])
        rows = filters.meet(node, [(left, row)], node.shape[row])
        columns = filters.meet(node, [(right, column)], node.shape[column])
        filters.bind(node, 0, spread([*batch, rows, inner], left.shape))
        filters.bind(node, 1, spread([*batch, inner, columns], right.shape))
        (source, axis), (other, other_axis) = sorted(
            [(left, column), (right, row)], key=lambda side: isinstance(side[0], Constant)
        )
        assert isinstance(source, Node)
        energy, partner = np.ones((1, len(inner))), None
        if isinstance(other, Node):
            partner = other, other_axis
        else:
            energy = np.square(np.moveaxis(other.array, other_axis, -1), dtype=float)
            energy = energy.reshape(-1, len(inner)).sum(0, keepdims=True)
        filters.mixings.append(Mixing(source, axis, energy, np.zeros(1, int), partner))
        return (*batch, rows, columns)


def _vector_axis(left: View, lanes: int) -> int:
    """The axis of a product to keep contiguous.

    Convolutions leave time contiguous. Keeping it so through a transformer makes attention and
    normalization lane-wise, with no transposes or horizontal sums.
    """
    usable = left.shape[left.inner] * 2 > lanes
    return left.inner if usable else len(left.shape) - 1


def matmul(left: Value, right: Value, name: str = "") -> Node:
    """NumPy's `matmul`, as a Linear where one side is a plain matrix of weights."""
    require(left.shape and right.shape, "it multiplies a scalar")
    if len(right.shape) == 1:
        product = matmul(left, rearrange(right, [0, None]), name)
        return rearrange(product, range(len(product.shape) - 1))
    if len(left.shape) == 1:
        product = swap_last(matmul(rearrange(left, [None, 0]), right, name))
        return rearrange(product, range(len(product.shape) - 1))
    if isinstance(right, Constant) and len(right.shape) == 2:
        return Linear()(left, swap_last(right), name=name)
    if isinstance(left, Constant) and len(left.shape) == 2:
        return swap_last(Linear()(swap_last(right), left, name=name))
    rank = max(len(left.shape), len(right.shape))
    return MatMul()(with_rank(left, rank), with_rank(right, rank), name=name)


@reads("MatMul")
def _read_matmul(node: OnnxNode) -> Node:
    left, right = (one_trial_of(x, node) if len(x.shape) > 2 else x for x in node.values)
    return matmul(left, right, node.name)


@reads("Gemm")
def _read_gemm(node: OnnxNode) -> Node:
    left, right = node.value(0), node.value(1)
    require(len(left.shape) == len(right.shape) == 2, "its operands must be matrices")
    require(Node in (type(left), type(right)), "only its bias depends on the trial")
    left = swap_last(left) if node.get("transA", 0) else left
    result = matmul(left, swap_last(right) if node.get("transB", 0) else right, node.name)
    if (alpha := node.get("alpha", 1.0)) != 1:
        result = binary("Mul", result, alpha)
    if not node.has(2):
        return result
    bias = one_trial_of(node.value(2), node)
    if (beta := node.get("beta", 1.0)) != 1:
        scaled = isinstance(bias, Constant) and bias.holding(bias.array * beta)
        bias = scaled or binary("Mul", bias, beta)
    return binary("Add", result, bias)
