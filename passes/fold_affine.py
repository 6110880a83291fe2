"""Folds BatchNorm and constant scales and shifts into a neighbouring layer.

    a (W x + b) + c = (a W) x + (a b + c)        W (a x + c) + b = (W a) x + (W c + b)

The second form fails where padding stands in for `a x + c`, so it then needs c = 0.
"""

from __future__ import annotations

import numpy as np

from orbitalc.graph import Array, Constant, Graph, Node, Private
from orbitalc.ops import BatchNorm, Binary, Concat, Conv, Linear, Pool, Rearrange, Reshape

# A larger shift removes an offset from raw input. Applied after the layer, it would have to cancel
# large sums, and float32 would lose the signal.
_LARGEST_DEFERRED_SHIFT = 16.0


def fold_affine(graph: Graph) -> Graph:
    return graph.rewrite([_into_layer_before]).rewrite([_into_layer_after])


def _affine(node: Node) -> tuple[Array, Array] | None:
    """(a, c) if the node is a x + c."""
    if isinstance(node.op, BatchNorm):
        return node.op.affine(node)
    if not (isinstance(node.op, Binary) and node.constants and node.shape == node.source.shape):
        return None
    value, data_first = node.constants[0].array.astype(float), node.inputs[0] is node.source
    one, zero = np.ones_like(value), np.zeros_like(value)
    if not np.isfinite(value).all():
        return None
    if node.op.kind == "Div":
        return (1 / value, zero) if data_first and value.all() else None
    subtraction = (one, -value) if data_first else (-one, value)
    return {"Mul": (value, zero), "Add": (one, value), "Sub": subtraction}.get(node.op.kind)


def _along(values: Array, axis: int, size: int) -> Array | None:
    """The values as a vector, if they vary along no other axis."""
    rows = np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
    return np.broadcast_to(rows[0], size) if (rows == rows[0]).all() else None


def _with_parameters(layer: Node, x: Node, weight: Array, bias: Array) -> Node:
    old = layer.constants[0]
    if not bias.any():
        return layer.on(x, old.holding(weight))
    return layer.on(x, old.holding(weight), Constant(bias.astype(np.float32), f"{old.name}.bias"))


def _parameters(layer: Node) -> tuple[Array, Array]:
    weight, *bias = (constant.array.astype(float) for constant in layer.constants)
    return weight, bias[0] if bias else np.zeros(len(weight))


def _into_layer_before(node: Node, private: Private) -> Node | None:
    affine = _affine(node)
    return affine and _absorbed(node.source, *affine, private)


def _absorbed(x: Node, scale: Array, shift: Array, private: Private) -> Node | None:
    """`scale * x + shift`, made by changing the layers that produce x."""
    op = x.op
    if not (x.sources and private(x)):
        return None
    if isinstance(op, Conv | Linear):
        axis = 0 if isinstance(op, Conv) else -1
        factors, offsets = (_along(values, axis, x.shape[axis]) for values in (scale, shift))
        if factors is None or offsets is None:
            return None
        weight, bias = _parameters(x)
        return _with_parameters(x, x.source, (weight.T * factors).T, bias * factors + offsets)
    rank = len(x.source.shape)
    if isinstance(op, Concat) and not x.constants:
        bounds = np.cumsum([part.shape[op.axis] for part in x.sources])[:-1]
        split = scale.shape[op.axis] > 1
        pieces = [
            np.split(v, bounds, op.axis) if split else [v] * len(x.inputs) for v in (scale, shift)
        ]
        parts = [_absorbed(p, a, c, private) for p, a, c in zip(x.sources, *pieces, strict=True)]
        return x.on(*filter(None, parts)) if all(parts) else None
    if isinstance(op, Rearrange):
        back = Rearrange(op.inverse(rank))
        scale, shift = back.apply(scale), back.apply(shift)
    elif isinstance(op, Reshape) and scale.size == 1:
        scale, shift = scale.reshape([1] * rank), shift.reshape([1] * rank)
    elif not (
        isinstance(op, Pool) and op.average and not op.is_padded and scale.size == len(scale)
    ):
        return None
    source = _absorbed(x.source, scale, shift, private)
    return source and x.on(source)


def _laid_out(values: Array, layout: Node) -> Array:
    if isinstance(layout.op, Rearrange):
        return layout.op.apply(values)
    return np.broadcast_to(values, layout.source.shape).reshape(layout.shape)


def _into_layer_after(layer: Node, private: Private) -> Node | None:
    op, node = layer.op, layer.source
    layouts: list[Node] = []
    if not isinstance(op, Conv | Linear):
        return None
    while isinstance(node.op, Rearrange | Reshape):
        layouts.insert(0, node)
        node = node.source
    if (affine := _affine(node)) is None or np.abs(affine[1]).max() > _LARGEST_DEFERRED_SHIFT:
        return None
    source, (scale, shift) = node.source, affine
    for layout in layouts:
        source, scale, shift = layout.on(source), _laid_out(scale, layout), _laid_out(shift, layout)
    axis, groups = (0, op.groups) if isinstance(op, Conv) else (-1, 1)
    factors, offsets = (_along(values, axis, source.shape[axis]) for values in (scale, shift))
    padded = isinstance(op, Conv) and op.is_padded
    if factors is None or offsets is None or (padded and shift.any()):
        return None
    weight, bias = _parameters(layer)
    blocks = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    bias = bias + np.einsum("goik,gi->go", blocks, offsets.reshape(groups, -1)).ravel()
    scaled = blocks * factors.reshape(groups, 1, -1, 1)
    return _with_parameters(layer, source, scaled.reshape(weight.shape), bias)
