"""Arithmetic between two broadcast operands."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from orbitalc.graph import Constant, Node, Shape, Value
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import call
from orbitalc.ops.base import Op, broadcast_shape
from orbitalc.ops.bounds import (
    ROUNDOFF,
    AffineMap,
    Bounds,
    Fit,
    Interval,
    Nonlinear,
    Plane,
    Relaxation,
    magnitudes,
    total,
)
from orbitalc.ops.filters import FilterTrace, Labels
from orbitalc.ops.layout import with_rank
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.unary import Unary
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term


@dataclass(frozen=True)
class Binary(Op):
    """Add, Sub, Mul, Div, Max or Min. Both operands have the output's rank."""

    pointwise: ClassVar[bool] = True
    aligned: ClassVar[bool] = True
    kind: str

    @property
    def title(self) -> str:
        return self.kind

    def infer(self, *shapes: Shape) -> Shape:
        return broadcast_shape(*shapes)

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add(self.kind, *node.inputs)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        import torch

        functions: dict[str, Any] = {
            "Add": operator.add,
            "Sub": operator.sub,
            "Mul": operator.mul,
            "Div": operator.truediv,
            "Max": torch.maximum,
            "Min": torch.minimum,
        }
        return functions[self.kind](*inputs)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        if self.kind in ("Max", "Min") and isinstance(node.inputs[1], Constant):
            return loops.pointwise(node, lambda x, bound: call(self.kind.lower(), bound, x))
        return loops.pointwise(node, functools.partial(call, self.kind.lower()))

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        left, right = inputs
        if self.kind in ("Add", "Sub"):
            shares = flow, flow if self.kind == "Add" else -flow
        elif self.kind == "Mul":
            shares = flow * right, flow * left
        elif self.kind == "Div":
            shares = flow / right, -flow / right * result
        else:
            lead = left - right if self.kind == "Max" else right - left
            shares = lead.if_negative(0.0, flow), lead.if_negative(flow, 0.0)
        return [share.summed_to(x.shape) for share, x in zip(shares, inputs, strict=True)]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        left, right = inputs
        if self.kind in ("Add", "Sub"):
            count = len(result.node.sources)
            return AffineMap(lambda *sources: total(sources).expanded(result.shape), count)
        if self.kind == "Div" and isinstance(right.value, Node):
            return right.apply("Reciprocal") * left
        if result.node.constants:
            x, constant = inputs if isinstance(left.value, Node) else inputs[::-1]
            if self.kind == "Max":
                return (x - constant).apply("Relu") + constant
            if self.kind == "Min":
                return constant - (constant - x).apply("Relu")
            return AffineMap(lambda x: x.then(self, magnitudes(constant)), 1)
        if self.kind == "Min":
            return -(-left).at_least(-right)
        if self.kind == "Max":
            return Nonlinear(_relax_maximum)
        return left.apply("Pow", 2.0) if left.value is right.value else Nonlinear(_relax_product)

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        return filters.align(node)


def _relax_maximum(fit: Fit, left: Interval, right: Interval) -> Relaxation:
    """max(a, b) = b + relu(a - b)."""
    lead = Unary("Relu").relax("tangent" if fit == "curved" else fit, left - right)
    lower, upper = (
        Plane([plane.slopes[0], 1.0 - plane.slopes[0]], plane.offset)
        for plane in (lead.lower, lead.upper)
    )
    image = Interval.between(
        left.clean.at_least(right.clean),
        left.low.at_least(right.low),
        left.high.at_least(right.high),
    )
    return Relaxation(image, lower, upper, lead.rounding)


def _relax_product(fit: Fit, left: Interval, right: Interval) -> Relaxation:
    """A product leaves its tangent plane by the product of the two changes."""

    def corners(firsts: list[Term], seconds: list[Term]) -> tuple[Term, Term]:
        a, b, c, d = (first * second for first in firsts for second in seconds)
        return a.at_most(b).at_most(c.at_most(d)), a.at_least(b).at_least(c.at_least(d))

    changes = ([x.low - x.clean, x.high - x.clean] for x in (left, right))
    lower, upper = (Plane([right.clean, left.clean], offset) for offset in corners(*changes))
    low, high = corners([left.low, left.high], [right.low, right.high])
    image = Interval.between(left.clean * right.clean, low, high)
    return Relaxation(image, lower, upper, left.magnitude * right.magnitude * (4 * ROUNDOFF))


def binary(kind: str, left: Value | float, right: Value | float, name: str = "") -> Node:
    """Broadcasts as NumPy does. A number becomes a fixed constant."""
    operands = [
        x if isinstance(x, Node | Constant) else Constant(np.array(x, np.float32), role="fixed")
        for x in (left, right)
    ]
    rank = max(len(value.shape) for value in operands)
    return Binary(kind)(*(with_rank(value, rank) for value in operands), name=name)


def one_trial_of(value: Value, node: OnnxNode) -> Value:
    """Shortens a constant that an exporter repeated for each trial of a fixed batch."""
    ranks = {len(x.shape) for x in node.inputs if isinstance(x, Node) and x.shape[:1] == (1,)}
    if (
        isinstance(value, Constant)
        and len(value.shape) in ranks
        and value.shape[0] == (node.exported_batch or 1) > 1
        and (value.array == value.array[:1]).all()
    ):
        return value.holding(value.array[:1])
    return value


def _operands(node: OnnxNode) -> list[Value]:
    """A lone number, such as an epsilon or an attention scale, is not a parameter."""
    return [
        Constant(value.array, value.name, "fixed")
        if isinstance(value, Constant) and value.array.size == 1
        else one_trial_of(value, node)
        for value in node.values
    ]


@reads("Add", "Sub", "Mul", "Div")
def _read_binary(node: OnnxNode) -> Node:
    left, right = _operands(node)
    return binary(node.op_type, left, right, node.name)


@reads("Sum", "Mean", "Max", "Min")
def _read_variadic(node: OnnxNode) -> Node:
    kind = "Add" if node.op_type in ("Sum", "Mean") else node.op_type
    result, *others = sorted(_operands(node), key=lambda value: isinstance(value, Constant))
    assert isinstance(result, Node)
    for other in others:
        result = binary(kind, result, other, node.name)
    return binary("Div", result, len(node.inputs)) if node.op_type == "Mean" else result


@reads("PRelu")
def _read_prelu(node: OnnxNode) -> Node:
    negative = binary("Mul", binary("Min", node.x, 0.0), node.value(1))
    return binary("Add", Unary("Relu")(node.x), negative, node.name)
