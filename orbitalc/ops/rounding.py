"""Rounding to whole numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from orbitalc.errors import ModelError
from orbitalc.graph import Node
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import Expr, call
from orbitalc.ops.base import Op
from orbitalc.ops.filters import FilterTrace, Labels
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term

# From here on, a float32 has no fraction.
_WHOLE = 2.0**23


def nearest(x: Expr) -> Expr:
    size = call("abs", x)
    rounded = call("if_negative", size - _WHOLE, size + _WHOLE - _WHOLE, size)
    return call("if_negative", x, -rounded, rounded)


@dataclass(frozen=True)
class Round(Op):
    """To the nearest, and halves to the even one."""

    pointwise: ClassVar[bool] = True

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add("Round", node.source)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        return inputs[0].round()

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        return loops.pointwise(node, nearest)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        raise ModelError(
            f"layer {result.node.name!r} rounds, so its gradient is zero, and gradient attacks "
            "would call any such model robust; `predict` gives its clean accuracy"
        )

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        return filters[node.source]


@reads("Round")
def _read_round(node: OnnxNode) -> Node:
    return Round()(node.x, name=node.name)
