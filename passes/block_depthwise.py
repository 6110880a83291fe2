"""Respells long depthwise filters so that ONNX Runtime uses its vector kernel for them.

That kernel needs one filter for each channel and a multiple of four channels. Anything else is
unrolled into a matrix product with one row, which runs several times slower, so that pruning to an
odd width would cost time. Zero channels fill the gap, and are cut off again.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from orbitalc.graph import Graph, Node, Private
from orbitalc.ops import Conv
from orbitalc.ops.indexing import pad
from orbitalc.ops.layout import reshape

_BLOCK = 4
_FEWEST_TAPS = 8  # with fewer, the two copies cost more than the kernel saves


def block_depthwise(graph: Graph) -> Graph:
    return graph.rewrite([_rows_to_channels, _fill_block])


def _is_long_depthwise(node: Node, op: Conv) -> bool:
    return node.source.shape[0] == op.groups == node.shape[0] and op.time.taps >= _FEWEST_TAPS


def _rows_to_channels(node: Node, private: Private) -> Node | None:
    """One filter over many electrodes, as in a filter bank, is a depthwise layer."""
    op = node.op
    if not (isinstance(op, Conv) and _is_long_depthwise(node, op) and op.rows.is_identity):
        return None
    _, rows, length = node.source.shape
    if op.groups > 1 or rows < _BLOCK:
        return None
    constants = [c.holding(np.repeat(c.array, rows, axis=0)) for c in node.constants]
    x = reshape(node.source, (rows, 1, length))
    return reshape(replace(op, groups=rows)(x, *constants, name=node.name), node.shape)


def _fill_block(node: Node, private: Private) -> Node | None:
    op = node.op
    if not (isinstance(op, Conv) and _is_long_depthwise(node, op) and op.groups > 1):
        return None
    if not (extra := -op.groups % _BLOCK):
        return None
    constants = [
        c.holding(np.concatenate([c.array, np.zeros((extra, *c.shape[1:]))]))
        for c in node.constants
    ]
    wider = replace(op, groups=op.groups + extra)
    return pad(wider(pad(node.source, 0, 0, extra), *constants, name=node.name), 0, 0, -extra)
