"""Which operators let a positive factor through, so that the size of their input is arbitrary."""

from __future__ import annotations

import math

from orbitalc.graph import Constant, Node
from orbitalc.ops import (
    Binary,
    Concat,
    Conv,
    Dropout,
    Expand,
    Gather,
    Linear,
    MatMul,
    Pad,
    Pool,
    Rearrange,
    Reduce,
    Reshape,
    Slice,
    Unary,
)


def only_moves(node: Node) -> bool:
    """Whether it copies elements and does no arithmetic."""
    return isinstance(node.op, Rearrange | Reshape | Expand | Slice | Gather | Concat | Dropout)


def keeps_scale(node: Node) -> bool:
    """Whether f(a x, a c) = a f(x, c), for its sources x and its constants c."""
    op = node.op
    if isinstance(op, Pad):
        return op.fill in (0, -math.inf, math.inf)
    if isinstance(op, Unary):
        return op.kind in ("Relu", "LeakyRelu", "Abs", "Neg")
    if isinstance(op, Binary) and op.kind in ("Max", "Min"):
        return not any(bound.array.any() for bound in node.constants)
    if isinstance(op, Binary):
        return op.kind in ("Add", "Sub")
    return only_moves(node) or isinstance(op, Pool | Reduce)


def weight_power(node: Node) -> int:
    """1 if it multiplies its source by its first constant, -1 if it divides by it, otherwise 0.

    That constant can then take up any factor on the source or on the result.
    """
    if node.op == Binary("Div"):
        return -isinstance(node.inputs[1], Constant)
    multiplies = isinstance(node.op, Conv | Linear | MatMul) or node.op == Binary("Mul")
    return int(multiplies and bool(node.constants))
