"""Picking or overwriting elements at fixed places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from orbitalc.graph import Array, Constant, Node, Shape, Value
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import call
from orbitalc.ops.base import Op, broadcast_shape, require
from orbitalc.ops.bounds import AffineMap, Bounds
from orbitalc.ops.filters import FilterTrace, Labels
from orbitalc.ops.indexing import Concat, take
from orbitalc.ops.layout import reshape, with_rank
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term


@dataclass(frozen=True)
class Select(Op):
    """Inputs: a test, the values where it is negative, and the values elsewhere."""

    pointwise: ClassVar[bool] = True
    aligned: ClassVar[bool] = True

    def infer(self, *shapes: Shape) -> Shape:
        return broadcast_shape(*shapes)

    def write(self, node: Node, out: OnnxWriter) -> str:
        test, *choices = node.inputs
        if isinstance(test, Node):
            return out.add("Where", out.add("Less", test, 0.0), *choices)
        return out.add("Where", Constant(test.array < 0, test.name), *choices)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        return inputs[1].where(inputs[0] < 0, inputs[2])

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        return loops.pointwise(node, partial(call, "if_negative"))

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        test = inputs[0]
        shares = flow * 0.0, test.if_negative(flow, 0.0), test.if_negative(0.0, flow)
        return [share.summed_to(x.shape) for share, x in zip(shares, inputs, strict=True)]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        test, *choices = inputs
        if isinstance(test.value, Node):
            return None

        def absolute(*sources: Term) -> Term:
            given = iter(sources)
            yes, no = (next(given) if isinstance(x.value, Node) else 0.0 for x in choices)
            return test.if_negative(yes, no).expanded(result.shape)

        return AffineMap(absolute, 0)

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        return filters.align(node)


def _reshaped(value: Value, shape: tuple[int, ...]) -> Value:
    return (
        reshape(value, shape)
        if isinstance(value, Node)
        else value.holding(value.array.reshape(shape))
    )


def _flat_indices(node: OnnxNode) -> tuple[Array, int]:
    """The N-D indices as positions along the leading axes merged, and how many axes those are."""
    indices = np.asarray(node.setting("indices", 1))
    leading = node.value(0).shape[: indices.shape[-1]]
    require(
        ((indices >= -np.array(leading)) & (indices < leading)).all(), "an index is out of range"
    )
    return np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), leading, "wrap"), len(leading)


def _overwritten(node: OnnxNode, data: Value, axis: int, places: Array, updates: Value) -> Node:
    require(node.get("reduction", "none") == "none", "a reduction is not supported")
    sources = np.arange(data.shape[axis])
    sources[places] = data.shape[axis] + np.arange(len(places))
    return take(Concat(axis)(data, updates), axis, sources.tolist(), node.name)


@reads("GatherND")
def _read_gather_nd(node: OnnxNode) -> Node:
    require(not node.get("batch_dims", 0), "batch_dims is not supported")
    places, merged = _flat_indices(node)
    rest = node.x.shape[merged:]
    rows = reshape(node.x, (math.prod(node.x.shape[:merged]), *rest))
    return reshape(take(rows, 0, places.ravel().tolist(), node.name), (*places.shape, *rest))


@reads("ScatterND")
def _read_scatter_nd(node: OnnxNode) -> Node:
    (places, merged), data = _flat_indices(node), node.value(0)
    rest = data.shape[merged:]
    rows = _reshaped(data, (math.prod(data.shape[:merged]), *rest))
    updates = _reshaped(node.value(2), (places.size, *rest))
    return reshape(_overwritten(node, rows, 0, places.ravel(), updates), data.shape)


@reads("ScatterElements")
def _read_scatter_elements(node: OnnxNode) -> Node:
    data, indices = node.value(0), np.asarray(node.setting("indices", 1))
    axis = node.axis(node.get("axis", 0), len(data.shape))
    rows = np.moveaxis(indices, axis, -1).reshape(-1, indices.shape[axis])
    require((rows == rows[0]).all(), "it must overwrite whole slices")
    return _overwritten(node, data, axis, rows[0], node.value(2))


@reads("Where")
def _read_where(node: OnnxNode) -> Node:
    signs = np.where(node.setting("condition", 0), -1, 1).astype(np.float32)
    operands = [Constant(signs, f"{node.name}.mask"), node.value(1), node.value(2)]
    # Neither a mask nor a fill value is a parameter.
    operands = [replace(x, role="fixed") if isinstance(x, Constant) else x for x in operands]
    rank = max(len(x.shape) for x in operands)
    return Select()(*(with_rank(x, rank) for x in operands), name=node.name)
