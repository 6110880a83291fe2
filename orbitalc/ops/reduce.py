"""Reductions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from orbitalc.graph import Node, Shape
from orbitalc.loops.lowering import Lowering, Tensor, as_formula
from orbitalc.loops.nest import Affine, Expr, fold
from orbitalc.loops.tensors import Formula, replaced
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.base import AxisOp
from orbitalc.ops.bounds import AffineMap, Bounds
from orbitalc.ops.filters import FilterTrace, Labels, relabelled
from orbitalc.ops.layout import rearrange
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.unary import Unary
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term


@dataclass(frozen=True)
class Reduce(AxisOp):
    """Sum, Mean, Max or Min. The axis stays, with size 1."""

    kind: str

    @property
    def title(self) -> str:
        return f"Reduce{self.kind}"

    def infer(self, *shapes: Shape) -> Shape:
        return replaced(shapes[0], self.axis, 1)

    def write(self, node: Node, out: OnnxWriter) -> str:
        if self.kind == "Sum":
            return out.add(self.title, node.source, [self.axis + 1])
        return out.add(self.title, node.source, axes=[self.axis + 1])

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        method = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin"}[self.kind]
        return getattr(inputs[0], method)(self.axis + 1, keepdim=True)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        x = loops.formula(node.source)
        if x.folds or x.prelude or x.reach != x.shape:
            x = loops.view(node.source).formula()
        function = "add" if self.kind in ("Sum", "Mean") else self.kind.lower()
        size = node.source.shape[self.axis]
        return folded(x, function, self.axis, lambda y: y / size if self.kind == "Mean" else y)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        (x,) = inputs
        if self.kind in ("Sum", "Mean"):
            return [
                (flow * (1 / x.shape[self.axis] if self.kind == "Mean" else 1.0)).expanded(x.shape)
            ]
        wins = (x - result if self.kind == "Max" else result - x).if_negative(0.0, 1.0)
        return [wins * (flow / wins.reduced("Sum", self.axis))]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        (x,), axis = inputs, self.axis
        if self.kind in ("Sum", "Mean"):
            return AffineMap(
                lambda x: x.then(self), x.shape[axis], lambda x: x.reduced("Max", axis)
            )
        while (size := x.shape[axis]) > 1:
            # Halves of an odd length share their middle element.
            first, second = (
                x.taken(axis, range(-(-size // 2))),
                x.taken(axis, range(size // 2, size)),
            )
            x = first.at_least(second) if self.kind == "Max" else first.at_most(second)
        return x

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        labels = filters[node.source]
        filters.freeze(node, labels[self.axis], why="reduces over them")
        return relabelled(labels, self.axis, np.zeros(1, int))


def folded(
    tensor: Tensor, function: str, axis: int, then: Callable[[Expr], Expr] = lambda y: y
) -> Formula:
    """Folds one axis of a view or of a plain formula, and applies `then` to the result."""
    x = as_formula(tensor)
    shape = replaced(x.shape, axis, 1)
    index = (*x.index[:axis], Affine(), *x.index[axis + 1 :])
    inner = x.inner if x.inner != axis else int(np.argmax(shape))
    return Formula(shape, index, then(fold(function, [x.index[axis]], x.expr)), inner)


def reduce(kind: str, x: Node, axes: Iterable[int], name: str = "") -> Node:
    for axis in sorted(axes):
        x = Reduce(axis, kind)(x, name=name) if x.shape[axis] > 1 else x
    return x


def _log_sum_exp(x: Node, axes: list[int], name: str) -> Node:
    peak = reduce("Max", x, axes)
    total = reduce("Sum", Unary("Exp")(binary("Sub", x, peak)), axes)
    return binary("Add", Unary("Log")(total), peak, name)


def _sum_of_squares(x: Node, axes: list[int], name: str) -> Node:
    return reduce("Sum", Unary("Pow", (2.0,))(x), axes, name)


_COMPOSITES: dict[str, Callable[[Node, list[int], str], Node]] = {
    "L1": lambda x, axes, name: reduce("Sum", Unary("Abs")(x), axes, name),
    "L2": lambda x, axes, name: Unary("Sqrt")(_sum_of_squares(x, axes, name)),
    "LogSum": lambda x, axes, name: Unary("Log")(reduce("Sum", x, axes, name)),
    "LogSumExp": _log_sum_exp,
    "SumSquare": _sum_of_squares,
}


@reads(*(f"Reduce{kind}" for kind in ("Sum", "Mean", "Max", "Min", *_COMPOSITES)))
def _read_reduce(node: OnnxNode) -> Node:
    x, kind, rank = node.x, node.op_type.removeprefix("Reduce"), len(node.x.shape)
    listed = np.ravel(node.setting("axes", 1, [])).tolist()
    everything = [] if node.get("noop_with_empty_axes", 0) else list(range(rank))
    axes = [node.axis(axis) for axis in listed] or everything
    composite = _COMPOSITES.get(kind)
    x = composite(x, axes, node.name) if composite else reduce(kind, x, axes, node.name)
    return x if node.get("keepdims", 1) else rearrange(x, [a for a in range(rank) if a not in axes])


@reads("GlobalAveragePool", "GlobalMaxPool")
def _read_global_pool(node: OnnxNode) -> Node:
    kind = "Mean" if node.op_type == "GlobalAveragePool" else "Max"
    return reduce(kind, node.x, range(2, len(node.x.shape)), node.name)
