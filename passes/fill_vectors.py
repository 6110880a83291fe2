"""Gives each convolution whole vectors of channels, so that TensorRT need not pad its input.

The zeros go into the weights, where they cost no kernel. It runs after training, which would
otherwise learn them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from orbitalc.analysis.conv_algebra import Layer, in_groups
from orbitalc.analysis.gpu_cost import is_depthwise, vector_width
from orbitalc.graph import Constant, Graph, Node, Private
from orbitalc.ops import Conv, Pool, Unary
from orbitalc.ops.quantization import reads_int8
from orbitalc.passes.eliminate_reformats import ACTIVATIONS, has_one_step

# One INT8 vector on tensor cores. Up to here, a dense layer reads no more of them than a grouped.
_NARROW = 32


def fill_vectors(graph: Graph) -> Graph:
    return graph.rewrite([_join_groups]).rewrite([_widen_input])


def _join_groups(node: Node, _: Private) -> Node | None:
    """In INT8, the filters of a group must fill vectors too."""
    if not (isinstance(op := node.op, Conv) and op.groups > 1):
        return None
    channels, width, is_int8 = node.source.shape[0], vector_width(node), reads_int8(node)

    def fits(groups: int) -> bool:
        sizes = [channels, node.shape[0]] if is_int8 else [channels]
        return not op.groups % groups and not any(size // groups % width for size in sizes)

    if fits(op.groups):
        return None
    choices = () if is_int8 and channels <= _NARROW else range(op.groups, 1, -1)
    groups, (weight, *bias) = next(filter(fits, choices), 1), node.constants
    blocks = in_groups(Layer(node.name, op, weight.array, node.source.shape), groups)
    joined = weight.holding(blocks.reshape(-1, *blocks.shape[2:]))
    return replace(op, groups=groups)(node.source, joined, *bias, name=node.name)


def _widen_input(node: Node, private: Private) -> Node | None:
    if not (isinstance(node.op, Conv) and node.op.groups == 1):
        return None
    extra = -node.source.shape[0] % vector_width(node)
    if not (extra and (wider := _widened(node.source, extra, private))):
        return None
    weight, *bias = node.constants
    return node.on(wider, _with_zeros(weight, 1, extra), *bias)


def _widened(x: Node, extra: int, private: Private) -> Node | None:
    """The tensor with more filters, whose values are finite, if a layer before can make them."""
    op = x.op
    if not (x.sources and private(x)):
        return None
    if isinstance(op, Conv):
        constants = [_with_zeros(constant, 0, extra) for constant in x.constants]
        if op.groups == 1:
            return x.on(x.source, *constants)
        op, by_filter = replace(op, groups=op.groups + extra), is_depthwise(x)
    else:
        constants, activates = list(x.constants), isinstance(op, Unary) and op.kind in ACTIVATIONS
        by_filter = activates or isinstance(op, Pool) or has_one_step(x)
    source = _widened(x.source, extra, private) if by_filter else None
    return source and op(source, *constants, name=x.name)


def _with_zeros(constant: Constant, axis: int, extra: int) -> Constant:
    margins = [(0, extra * (at == axis)) for at in range(len(constant.shape))]
    return constant.holding(np.pad(constant.array, margins))
