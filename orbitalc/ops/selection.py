"""ONNX operators that pick or overwrite elements at fixed places, read as slices and gathers."""

from __future__ import annotations

import math

import numpy as np

from orbitalc.graph import Array, Constant, Node, Value
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.base import require
from orbitalc.ops.indexing import Concat, take
from orbitalc.ops.layout import reshape
from orbitalc.ops.reader import OnnxNode, reads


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
    condition = np.asarray(node.setting("condition", 0))

    def part(value: Value, chosen: Array) -> Value:
        if isinstance(value, Constant):
            return value.holding(np.where(chosen, value.array, 0))
        return binary(
            "Mul", value, Constant(chosen.astype(np.float32), f"{node.name}.mask", "fixed")
        )

    values = [node.value(position) for position in (1, 2)]
    # A fill value is not a parameter, however far it is broadcast.
    values = [Constant(x.array, x.name, "fixed") if isinstance(x, Constant) else x for x in values]
    return binary("Add", part(values[0], condition), part(values[1], ~condition), node.name)
