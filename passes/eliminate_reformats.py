"""Exact moves that spare TensorRT a kernel which would only copy or convert a tensor."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from orbitalc.analysis.conv_algebra import Layer, in_groups, merge
from orbitalc.graph import Graph, Node, Private
from orbitalc.ops import (
    Concat,
    Conv,
    Pad,
    Pool,
    Quantize,
    Rearrange,
    Reshape,
    Slice,
    Unary,
    Window,
)
from orbitalc.ops.layout import reshape
from orbitalc.ops.quantization import quantize, reads_int8
from orbitalc.passes.canonicalize import canonicalize

# With no parameter below zero these never fall, so they commute with a maximum.
_RISING = {"Elu", "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus", "Tanh"}
ACTIVATIONS = {*_RISING, "Clip", "Gelu", "HardSigmoid", "HardSwish", "TanhGelu"}
# Tensor cores should do so many in less time than a kernel takes to launch.
_MACS_FOR_A_KERNEL = 3_000_000


def eliminate_reformats(graph: Graph) -> Graph:
    """`canonicalize` cancels the transposes and reshapes that the rewrites have left."""
    graph = canonicalize(graph).rewrite([_electrodes_to_channels, _activate_early])
    return graph.rewrite([_quantize_late, _quantize_once]).rewrite([_merge_pointwise])


def _electrodes_to_channels(node: Node, _: Private) -> Node | None:
    """A kernel over all electrodes of one plane reads them as channels, so none is padded."""
    op, x = node.op, node.source
    if not (isinstance(op, Conv) and x.shape[0] == 1 < x.shape[1] and op.rows.covers(x.shape[1])):
        return None
    weight, *bias = node.constants
    x, weight = reshape(x, (x.shape[1], 1, x.shape[2])), weight.holding(weight.array.swapaxes(1, 2))
    return replace(op, rows=Window())(x, weight, *bias, name=node.name)


def _merge_pointwise(second: Node, private: Private) -> Node | None:
    """Where a CPU wants fewer multiply-adds, a GPU wants fewer kernels and no narrow groups."""
    first = second.source
    if not (isinstance(first.op, Conv) and isinstance(second.op, Conv) and private(first)):
        return None
    (_, *inner_bias), (weight, *bias) = first.constants, second.constants
    is_pointwise = Conv() in (first.op, second.op)
    if not is_pointwise or reads_int8(first) or (inner_bias and second.op.is_padded):
        return None
    inner = Layer(first.name, first.op, first.constants[0].array.astype(float), first.source.shape)
    outer = Layer(second.name, second.op, weight.array.astype(float), first.shape)
    apart = inner.cost + outer.cost
    if (merged := merge(inner, outer, apart + max(apart // 2, _MACS_FOR_A_KERNEL))) is None:
        return None
    for offsets in inner_bias:
        carried = in_groups(outer, 1)[0].sum((2, 3)) @ offsets.array
        bias = [offsets.holding(carried + (bias[0].array if bias else 0))]
    return merged.op(first.source, weight.holding(merged.weight), *bias, name=second.name)


def _is_maximum(node: Node) -> bool:
    return isinstance(node.op, Pool) and not node.op.average


def _activate_early(node: Node, private: Private) -> Node | None:
    """An activation fuses into a convolution only if it follows directly."""
    if not (isinstance(node.op, Unary) and node.op.kind in ACTIVATIONS):
        return None
    kind, numbers = node.op.kind, node.op.parameters
    rises = kind == "Clip" or (kind in _RISING and min(numbers, default=0) >= 0)

    def moved(x: Node) -> Node | None:
        if not (x.sources and private(x)):
            return None
        if isinstance(x.op, Conv):
            return node.on(x)
        copies = isinstance(x.op, Concat | Rearrange | Reshape) and not x.constants
        parts = list(map(moved, x.sources)) if copies or (rises and _is_maximum(x)) else []
        return x.on(*filter(None, parts)) if parts and all(parts) else None

    return None if isinstance(node.source.op, Conv) else moved(node.source)


def has_one_step(node: Node) -> bool:
    return isinstance(node.op, Quantize) and node.constants[0].array.size == 1


def _quantize_late(node: Node, _: Private) -> Node | None:
    """Moves a pair on towards the layer that fuses it, past nodes that only pick values."""
    op, pair = node.op, node.source
    picks = isinstance(op, Rearrange | Reshape | Slice) or (isinstance(op, Pad) and not op.fill)
    if not (has_one_step(pair) and (picks or _is_maximum(node))):
        return None
    assert isinstance(pair.op, Quantize)
    step = pair.constants[0].array.item()
    return quantize(node.on(pair.source), step, pair.name, pair.op.zero_point)


def _quantize_once(node: Node, _: Private) -> Node | None:
    """A second pair on the same grid changes nothing."""
    first = node.source
    if not (isinstance(node.op, Quantize) and first.op == node.op):
        return None
    return first if np.array_equal(first.constants[0].array, node.constants[0].array) else None
