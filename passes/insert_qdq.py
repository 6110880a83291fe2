"""Quantizes layers: their input by one symmetric step, and their weight by one for each filter.

Biases and results stay in float. One step suits filters of unequal size badly, so they are first
made equal, which is exact: W x = (W d) (x / d).
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from orbitalc.analysis.calibration import Peaks
from orbitalc.analysis.homogeneity import only_moves
from orbitalc.graph import FLOAT32, Array, Constant, Graph, Node, Value
from orbitalc.ops import Conv, Linear, Quantize, Unary
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.quantization import HIGHEST, grid_of, quantize, reads_int8
from orbitalc.passes.fold_affine import fold_affine

# A filter this many times weaker than the strongest is dead, and would only be made noisy.
_DEAD = 2.0**12
_WORTH_EQUALIZING = 2.0
# A smaller filter is rounded to zero, since its step would underflow in a product of scales.
_VANISHING = 1e-20


def quantizable(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, Conv | Linear)]


def insert_qdq(graph: Graph, layers: Collection[Node], peaks: Mapping[Node, Peaks]) -> Graph:
    """`peaks` covers the inputs of the layers."""

    def build(old: Node, inputs: tuple[Value, ...]) -> Node:
        node = old.on(*inputs)
        return _quantized(node, peaks[old.source]) if old in layers else node

    return with_weights_on_grid(fold_affine(graph.map(build)))


def _quantized(layer: Node, peaks: Peaks) -> Node:
    x, (weight, *bias), divisors = layer.source, layer.constants, _divisors(layer, peaks)
    if (divisors != 1).any():
        factors = (1 / divisors).astype(FLOAT32).reshape(-1, 1, 1)
        x = binary("Mul", x, Constant(factors, f"{layer.name}.equalizer", "fixed"))
        scaled = _by_input(layer) * divisors.reshape(-1, 1, weight.shape[1], 1)
        weight = weight.holding(scaled.reshape(weight.shape))
    return layer.on(quantize(x, peaks.reach(divisors) / HIGHEST, f"{layer.name}.in"), weight, *bias)


def _by_input(conv: Node) -> Array:
    """The weight as groups x filters x inputs x taps."""
    assert isinstance(conv.op, Conv)
    groups, weight = conv.op.groups, conv.constants[0].array
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _divisors(layer: Node, peaks: Peaks) -> Array:
    """Only for signals that are still linear. After a ReLU, a filter may be silent but not weak."""
    origin, sizes = layer.source, peaks.by_filter
    while only_moves(origin) and len(origin.inputs) == 1:
        origin = origin.source
    is_linear = isinstance(origin.op, Conv) or not origin.inputs
    if not (isinstance(layer.op, Conv) and is_linear and sizes.any()):
        return np.ones(1)
    sizes = np.maximum(sizes / sizes.max(), 1 / _DEAD)
    if layer.constants[0].shape[1] > 1:
        # Inputs that share a weight's step split the spread with it (Xiao et al., 2023).
        weights = np.abs(_by_input(layer)).max((1, 3)).ravel()
        sizes = np.sqrt(sizes / np.maximum(weights / (weights.max() or 1), 1 / _DEAD))
    return sizes / sizes.max() if sizes.max() > _WORTH_EQUALIZING * sizes.min() else np.ones(1)


def with_weights_on_grid(graph: Graph) -> Graph:
    """Rounds the weight of each layer whose input is quantized, unless it is on a grid already."""

    def build(old: Node, inputs: tuple[Value, ...]) -> Node:
        node = old.on(*inputs)
        if not reads_int8(node):
            return node
        weight, *bias = node.constants
        values = weight.array.astype(float)
        if grid_of(values) is None:
            peaks = np.abs(values).max(tuple(range(1, values.ndim)), keepdims=True)
            steps = np.where(peaks > _VANISHING, peaks / HIGHEST, 1)
            values = np.round(values / steps) * steps
        return node.on(node.source, weight.holding(values), *bias)

    return graph.map(build)


def without_quantizers(graph: Graph) -> Graph:
    """The same weights on float activations."""
    return graph.rewrite([lambda node, _: node.source if isinstance(node.op, Quantize) else None])


def without_rounding(graph: Graph) -> Graph:
    """Quantizers only cut values off at the ends of their range."""

    def build(old: Node, inputs: tuple[Value, ...]) -> Node:
        node = old.on(*inputs)
        if not isinstance(node.op, Quantize):
            return node
        step = float(node.constants[0].array.max())
        bounds = tuple(level * step for level in node.op.levels)
        return Unary("Clip", bounds)(node.source, name=node.name)

    return graph.map(build)
