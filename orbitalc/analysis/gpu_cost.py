"""Estimates the kernels that TensorRT makes of a graph, and their time on a Jetson Orin Nano.

The rules follow the layers that NVIDIA's builder lists. The rates are shares of the board's
published peaks, and were never measured. They rank plans, and the board then times them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from orbitalc.analysis.homogeneity import only_moves
from orbitalc.graph import Graph, Node
from orbitalc.ops import Cast, Conv, Pool, Unary
from orbitalc.ops.quantization import reads_int8

# For one microsecond, in FP16. Tensor cores do not serve groups of a few filters.
_DENSE_MACS, _NARROW_MACS, _BYTES = 2.5e6, 2e5, 5e4
_LAUNCH_MICROSECONDS, _INT8_SPEED_UP, _FEWEST_FILTERS = 3.0, 2, 8


@dataclass(frozen=True)
class GpuCost:
    """For one trial. `padded_macs` counts the zeros that fill vectors and join groups."""

    kernels: int
    padded_macs: int
    microseconds: float


def vector_width(layer: Node) -> int:
    """What the input channels of each group are padded to a multiple of."""
    return 4 if reads_int8(layer) else 1 if is_depthwise(layer) else 2


def is_depthwise(node: Node) -> bool:
    return isinstance(node.op, Conv) and 1 < node.op.groups == node.shape[0] == node.source.shape[0]


def _has_narrow_groups(node: Node) -> bool:
    return isinstance(node.op, Conv) and node.op.groups > max(node.shape[0] // _FEWEST_FILTERS, 1)


def _padded_macs(node: Node) -> int:
    if not isinstance(node.op, Conv):
        return node.op.macs(node)
    _, depth, *kernel = node.constants[0].shape
    return node.size * math.prod(kernel) * (depth + -depth % vector_width(node))


def arithmetic_microseconds(node: Node) -> float:
    rate = _NARROW_MACS if _has_narrow_groups(node) else _DENSE_MACS
    return _padded_macs(node) / (rate * _INT8_SPEED_UP if reads_int8(node) else rate)


def gpu_cost(graph: Graph) -> GpuCost:
    """Layers and pools are kernels of their own. A run of other nodes between them makes one."""
    moved: list[int] = []  # the bytes that each kernel reads and writes
    generated: set[Node] = set()  # results of kernels that the nodes after them can join
    macs, arithmetic = 0, 0.0
    for node in graph.nodes:
        joins = any(source in generated for source in node.sources)
        if not (node.op.macs(node) or isinstance(node.op, Pool)):
            is_epilogue = isinstance(node.op, Cast | Unary) and isinstance(node.source.op, Conv)
            if joins or not (is_epilogue or (only_moves(node) and node.source is not graph.input)):
                moved += [] if joins else [2 * (node.source.size + node.size)]
                generated.add(node)
            continue
        padded = _padded_macs(node)
        if not joins and (node.source is graph.input or padded > node.op.macs(node)):
            moved.append(2 * node.source.size * (1 + padded // max(node.op.macs(node), 1)))
        if reads_int8(node):
            # It writes float32, and a further kernel scales that and adds the bias.
            moved += [node.source.size + 4 * node.size, 6 * node.size]
            generated.add(node)
        else:
            moved.append(2 * (node.source.size + node.size))
        macs, arithmetic = macs + padded, arithmetic + arithmetic_microseconds(node)
    time = len(moved) * _LAUNCH_MICROSECONDS + sum(moved) / _BYTES + arithmetic
    return GpuCost(len(moved), macs, round(time, 1))
