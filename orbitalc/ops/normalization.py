"""Batch, layer, instance and group normalization, and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from orbitalc.graph import Array, Constant, Node, Shape
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import call
from orbitalc.loops.tensors import View
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.base import Axes, AxisOp, Op, require
from orbitalc.ops.bounds import AffineMap, Bounds
from orbitalc.ops.filters import FilterTrace, Labels
from orbitalc.ops.layout import rearrange, reshape
from orbitalc.ops.linear import LastAxisOp
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.reduce import folded, reduce
from orbitalc.ops.unary import Unary
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term


@dataclass(frozen=True)
class BatchNorm(Op):
    """Inputs: a tensor with filters first, then scale, shift, running mean and running variance."""

    depends_on_mode: ClassVar[bool] = True
    epsilon: float = 1e-5
    momentum: float = 0.9  # as in ONNX: the share of the old statistics that is kept

    def infer(self, *shapes: Shape) -> Shape:
        x, *constants = shapes
        require(constants == [x[:1]] * 4, f"its constants do not fit {x[0]} channels")
        return x

    def affine(self, node: Node) -> tuple[Array, Array]:
        """The factor and the offset that it applies at inference, shaped to broadcast."""
        return self._affine(len(node.shape), *(constant.array for constant in node.constants))

    def _affine(self, rank: int, *arrays: Array) -> tuple[Array, Array]:
        shape = (-1, *[1] * (rank - 1))
        scale, shift, mean, variance = (array.astype(float).reshape(shape) for array in arrays)
        factor = scale / np.sqrt(variance + self.epsilon)
        return factor, shift - mean * factor

    def before(self, axes: Axes, rank: int) -> Op | None:
        return self if axes[0] == 0 else None

    def write(self, node: Node, out: OnnxWriter) -> str:
        settings = {"epsilon": self.epsilon, "momentum": self.momentum}
        return out.add("BatchNormalization", *node.inputs, **settings)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        from torch.nn.functional import batch_norm

        x, scale, shift, mean, variance = inputs
        rate = 1 - self.momentum
        return batch_norm(x, mean, variance, scale, shift, training, rate, self.epsilon)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        rank = len(node.shape)
        factor = loops.table(lambda *arrays: self._affine(rank, *arrays)[0], *node.constants)
        offset = loops.table(lambda *arrays: self._affine(rank, *arrays)[1], *node.constants)
        operands: list[Node | View] = [node.source, factor, offset]
        return loops.combined(node.shape, operands, lambda x, factor, offset: x * factor + offset)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow * self.affine(result.node)[0]]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        return AffineMap(lambda x: x * np.abs(self.affine(result.node)[0]), 1)

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        for position in range(1, 5):
            filters.bind(node, position, filters[node.source][:1])
        return filters[node.source]


@dataclass(frozen=True)
class LayerNorm(LastAxisOp):
    """Inputs: the tensor, a scale, and maybe a shift."""

    epsilon: float = 1e-5

    def infer(self, *shapes: Shape) -> Shape:
        x, *constants = shapes
        require(set(constants) == {x[-1:]}, f"its constants do not fit {x[-1]} features")
        return x

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add("LayerNormalization", *node.inputs, axis=-1, epsilon=self.epsilon)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        from torch.nn.functional import layer_norm

        x, scale, *shift = inputs
        return layer_norm(x, node.shape[-1:], scale, shift[0] if shift else None, self.epsilon)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        x, shape, last = loops.view(node.source), node.shape, len(node.shape) - 1
        mean = loops.stored(folded(x, "add", last, lambda total: total / shape[last]))
        squares = loops.combined(shape, [x, mean], lambda x, mean: (gap := x - mean) * gap)
        variance = folded(squares, "add", last, lambda total: total / shape[last])
        inverse = call("div", 1.0, call("sqrt", variance.expr + self.epsilon))
        operands: list[View] = [x, mean, loops.stored(replace(variance, expr=inverse))]
        operands += [loops.view(c).rearranged([*[None] * last, 0]) for c in node.constants]
        return loops.combined(
            shape, operands, lambda x, mean, a, b, *shift: sum(shift, (x - mean) * a * b)
        )

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        x, last = inputs[0], len(flow.shape) - 1
        gap, flow = x - x.reduced("Mean", last), flow * inputs[1]
        inverse = ((gap * gap).reduced("Mean", last) + self.epsilon).apply("Pow", -0.5)
        along_gap = (flow * gap).reduced("Mean", last) * inverse * inverse
        return [(flow - flow.reduced("Mean", last) - gap * along_gap) * inverse]

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        filters.freeze(node, filters[node.source][-1], why="normalizes across them")
        return filters[node.source]


@dataclass(frozen=True)
class Softmax(AxisOp):
    log: bool = False

    @property
    def title(self) -> str:
        return "LogSoftmax" if self.log else "Softmax"

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add(self.title, node.source, axis=self.axis + 1)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        return (inputs[0].log_softmax if self.log else inputs[0].softmax)(self.axis + 1)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        x, shape = loops.view(node.source), node.shape
        peak = loops.stored(folded(x, "max", self.axis))
        powers = loops.combined(shape, [x, peak], lambda x, peak: call("exp", x - peak))
        if self.log:
            total = loops.stored(folded(powers, "add", self.axis, lambda y: call("log", y)))
            return loops.combined(shape, [x, peak, total], lambda x, peak, total: x - peak - total)
        stored = loops.stored(powers)
        share = loops.stored(folded(stored, "add", self.axis, lambda y: call("div", 1.0, y)))
        return loops.combined(shape, [stored, share], lambda power, share: power * share)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        if self.log:
            return [flow - result.apply("Exp") * flow.reduced("Sum", self.axis)]
        return [result * (flow - (flow * result).reduced("Sum", self.axis))]

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        filters.freeze(node, filters[node.source][self.axis], why="normalizes across them")
        return filters[node.source]


@reads("BatchNormalization")
def _read_batch_norm(node: OnnxNode) -> Node:
    training = node.get("training_mode", 0) or node.output_count > 1
    require(not training, "it is in training mode; export the model after calling eval()")
    statistics = [replace(node.weight(position), role="statistic") for position in (3, 4)]
    op = BatchNorm(node.get("epsilon", 1e-5), node.get("momentum", 0.9))
    require((statistics[1].array + op.epsilon > 0).all(), "its variance is not positive")
    rows, rest = node.x.shape[0], range(2, len(node.x.shape))
    x = rearrange(node.x, [1, *rest] if rows == 1 else [1, 0, *rest])
    y = op(x, node.weight(1), node.weight(2), *statistics, name=node.name)
    return rearrange(y, [None, *range(len(y.shape))] if rows == 1 else [1, 0, *rest])


def _standardized(x: Node, count: int, node: OnnxNode) -> Node:
    """Normalizes each run of `count` consecutive elements."""
    ones = Constant(np.ones(count, np.float32), f"{node.name}.unit", "fixed")
    op = LayerNorm(node.get("epsilon", 1e-5))
    return reshape(op(reshape(x, (x.size // count, count)), ones, name=node.name), x.shape)


@reads("LayerNormalization")
def _read_layer_norm(node: OnnxNode) -> list[Node]:
    x, axis = node.x, node.axis(node.get("axis", -1))
    shape, count = x.shape[axis:], math.prod(x.shape[axis:])
    constants = [node.weight(position) for position in (1, 2) if node.has(position)]
    flat = [c.holding(np.broadcast_to(c.array, shape).ravel()) for c in constants]
    op = LayerNorm(node.get("epsilon", 1e-5))
    y = reshape(op(reshape(x, (*x.shape[:axis], count)), *flat, name=node.name), x.shape)
    mean = reduce("Mean", x, axes := range(axis, len(x.shape)))
    variance = reduce("Mean", Unary("Pow", (2.0,))(binary("Sub", x, mean)), axes)
    return [y, mean, Unary("Pow", (-0.5,))(binary("Add", variance, op.epsilon))]


@reads("InstanceNormalization", "GroupNormalization")
def _read_group_norm(node: OnnxNode) -> Node:
    x, channels = node.x, node.x.shape[1]
    y = _standardized(x, math.prod(x.shape[1:]) // node.get("num_groups", channels), node)
    for kind, constant in (("Mul", node.weight(1)), ("Add", node.weight(2))):
        values = np.repeat(constant.array, channels // constant.array.size)
        y = binary(kind, y, constant.holding(values.reshape(-1, *[1] * (len(x.shape) - 2))))
    return y


@reads("Softmax", "LogSoftmax")
def _read_softmax(node: OnnxNode) -> Node:
    x, axis = node.x, node.axis(node.get("axis", -1 if node.opset >= 13 else 1))
    if node.opset < 13:  # it took all axes from this one on as one
        x = reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return reshape(Softmax(axis, node.op_type == "LogSoftmax")(x, name=node.name), node.x.shape)
