"""Builds graphs with Python's operators, for gradients, bounds and attacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from orbitalc.graph import Array, Constant, Graph, Node, Port, Shape, Value, ancestors
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.base import placeholder
from orbitalc.ops.indexing import pad, take
from orbitalc.ops.layout import Expand, rearrange, reshape, with_rank
from orbitalc.ops.pool import Pool
from orbitalc.ops.reduce import reduce
from orbitalc.ops.selection import Select
from orbitalc.ops.unary import Unary
from orbitalc.ops.window import Window


@dataclass(frozen=True, eq=False)
class Term:
    """A value of a graph under construction. Operands broadcast as in NumPy."""

    value: Value

    @classmethod
    def given(cls, name: str, *shape: int) -> Term:
        """An input of the graph."""
        return cls(placeholder(*shape, name=name))

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def node(self) -> Node:
        assert isinstance(self.value, Node)
        return self.value

    def then(self, build: Callable[..., Node], *arguments: Any) -> Term:
        """`build(self, *arguments)`, for any function or operator that makes a node."""
        return Term(build(self.value, *(x.value if isinstance(x, Term) else x for x in arguments)))

    def __add__(self, other: Operand) -> Term:
        return _binary("Add", self, other)

    def __sub__(self, other: Operand) -> Term:
        return _binary("Sub", self, other)

    def __rsub__(self, other: float) -> Term:
        return _binary("Sub", other, self)

    def __mul__(self, other: Operand) -> Term:
        return self if isinstance(other, float) and other == 1 else _binary("Mul", self, other)

    def __truediv__(self, other: Operand) -> Term:
        return _binary("Div", self, other)

    def __neg__(self) -> Term:
        return self.apply("Neg")

    def __abs__(self) -> Term:
        return self.apply("Abs")

    def apply(self, kind: str, *parameters: float) -> Term:
        return self.then(Unary(kind, parameters))

    def at_least(self, other: Operand) -> Term:
        return _binary("Max", self, other)

    def at_most(self, other: Operand) -> Term:
        return _binary("Min", self, other)

    def if_negative(self, yes: Operand, no: Operand) -> Term:
        """Generated code tests the sign bit, so -0.0 may count as negative. `a - a` never does."""
        operands = [_value(x) for x in (self, yes, no)]
        rank = max(len(x.shape) for x in operands)
        return Term(Select()(*(with_rank(x, rank) for x in operands)))

    def reduced(self, kind: str, axis: int | None = None) -> Term:
        """Sum, Mean, Max or Min, along one axis or all. The rank stays."""
        return Term(reduce(kind, self.node, range(len(self.shape)) if axis is None else [axis]))

    def summed_to(self, shape: Shape) -> Term:
        """Undoes broadcasting from `shape`."""
        return Term(reduce("Sum", self.node, [axis for axis, n in enumerate(shape) if n == 1]))

    def expanded(self, shape: Shape) -> Term:
        return self if shape == self.shape else self.then(Expand(shape))

    def taken(self, axis: int, indices: Sequence[int]) -> Term:
        return self.then(take, axis, indices)

    def peaks(self, rows: Window, time: Window) -> Term:
        """The largest element under each window, whose padding counts as zeros."""
        x = self.then(pad, 1, *rows.pads).then(pad, 2, *time.pads)
        rows, time = (replace(window, ahead=0, behind=0) for window in (rows, time))
        return x.then(Pool(rows=rows, average=False)).then(Pool(time=time, average=False))

    def reshaped(self, *shape: int) -> Term:
        return self.then(reshape, shape)

    def rearranged(self, axes: Sequence[int | None]) -> Term:
        return Term(rearrange(self.value, axes))


Operand = Term | Array | float


def graph_of(**outputs: Term) -> Graph:
    """The graph that computes these named outputs, from whichever inputs they depend on."""
    nodes = tuple(term.node for term in outputs.values())
    first, *others = (node for node in ancestors(nodes) if not node.inputs)
    ports = tuple(map(Port, outputs))
    return Graph(first, nodes, Port(first.name), ports, side_inputs=tuple(others))


def _value(operand: Operand) -> Value:
    if isinstance(operand, Term):
        return operand.value
    # An array comes from the weights, so it must not be built into code as a number would be.
    return Constant(
        np.array(operand, np.float32), role="weight" if isinstance(operand, np.ndarray) else "fixed"
    )


def _binary(kind: str, left: Operand, right: Operand) -> Term:
    return Term(binary(kind, _value(left), _value(right)))
