"""Chooses FP16 for every node whose operator, values and constants suit it, with few casts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from orbitalc.analysis.cost import cost_of
from orbitalc.analysis.homogeneity import keeps_scale, only_moves, weight_power
from orbitalc.analysis.ranges import Range
from orbitalc.graph import Array, Graph, Node
from orbitalc.ops import LayerNorm, Pad, Quantize, Reduce, Softmax, Unary
from orbitalc.ops.quantization import reads_int8
from orbitalc.passes.precision_plan import FLOAT16, Plan

# Another artefact may suit a filter better than those tried, so peaks stay below FP16's 65,504.
# Where weights can take up an exponent, more room costs nothing.
_LARGEST_PEAK, _RESCALED_PEAK = 50_000.0, 2.0**14
# Sixteen times FP16's smallest normal value, so that most elements keep all their bits.
_SMALLEST_TYPICAL = 2.0**-10
# Twice the most that rounding costs a normal value.
_ROUNDING = 2.0**-10
# Layers with less than this share of the multiply-adds have little to gain from FP16.
_MINOR_SHARE = 0.1
_MACS_THAT_PAY_FOR_A_CAST = 8

# Their results or inner steps span more than FP16's range, or they magnify its smallest values.
_WIDE_FUNCTIONS = {"Exp", "Log", "Mish", "Pow", "Reciprocal", "Softplus", "Sqrt", "TanhGelu"}


def choose_precision(graph: Graph, ranges: Mapping[Node, Range], wide: Iterable[Node]) -> Plan:
    """A plan that keeps in FP32 the `wide` nodes, and whatever else needs it."""
    half = {node for node in graph.nodes if not _needs_range(node)} - {*wide}
    stretches = _components([node for node in graph.nodes if not _is_layer(node)])
    half -= _at_the_ends(graph, stretches)
    while True:
        # Between two layers, one precision saves casts. It also carries FP32 from a square to its
        # logarithm, from a mask to its softmax, and along a normalized residual stream.
        half -= {node for stretch in stretches if not stretch <= half for node in stretch}
        half -= _not_worth_their_casts(graph, half)
        plan = Plan(graph, frozenset(half), _exponents(half, ranges))
        misfits = {node for node in half if not _fits(node, plan, ranges)}
        if not misfits:
            return plan
        # A layer may fit once its neighbours no longer hold its exponents back.
        half -= {node for node in misfits if not _is_layer(node)} or misfits


def _is_layer(node: Node) -> bool:
    """A quantizer counts, since it is part of the layer after it."""
    return node.op.macs(node) > 0 or isinstance(node.op, Quantize)


def _needs_range(node: Node) -> bool:
    op = node.op
    if isinstance(op, Unary):
        return op.kind in _WIDE_FUNCTIONS
    if isinstance(op, Reduce):
        return op.kind in ("Sum", "Mean")
    if op.title == "Div":
        return not weight_power(node)
    # At opset 17, scales are float32. TensorRT fuses the casts into the quantizer's kernels.
    return isinstance(op, LayerNorm | Softmax | Quantize) or reads_int8(node)


def _at_the_ends(graph: Graph, stretches: list[set[Node]]) -> set[Node]:
    """Where FP32 costs no extra cast, and helps most.

    Arithmetic on the input may remove an offset that would swamp the signal in FP16. Rounding the
    outputs would make ties between classes.
    """
    opening = {
        node
        for stretch in stretches
        if any(graph.input in node.sources for node in stretch)
        and not all(only_moves(node) or isinstance(node.op, Pad) for node in stretch)
        for node in stretch
    }
    feeds_layer: set[Node] = set()
    for node in reversed(graph.nodes):
        if _is_layer(node) or node in feeds_layer:
            feeds_layer.update(node.sources)
    closing = set(graph.nodes) - feeds_layer
    if _macs(closing) >= _MINOR_SHARE * cost_of(graph).macs:
        closing = {node for node in closing if not _is_layer(node)}
    return opening | closing


def _not_worth_their_casts(graph: Graph, half: set[Node]) -> set[Node]:
    minor, dropped = _MINOR_SHARE * cost_of(graph).macs, set()
    for island in _components(half):
        entering = {source for node in island for source in node.sources} - island
        leaving = {node for node in island if not island.issuperset(graph.users[node])}
        cast = sum(node.size for node in entering | leaving)
        if _macs(island) <= min(minor, _MACS_THAT_PAY_FOR_A_CAST * cast):
            dropped |= island
    return dropped


def _macs(nodes: Iterable[Node]) -> int:
    return sum(node.op.macs(node) for node in nodes)


def _exponents(half: set[Node], ranges: Mapping[Node, Range]) -> dict[Node, int]:
    """One exponent for each set of tensors that no weight separates, 0 if that will do."""
    tensors = half | {source for node in half for source in node.sources}
    unscalable = {x for node in half if not _takes_exponent(node) for x in (node, *node.sources)}
    exponents: dict[Node, int] = {}
    for region in _components(tensors, lambda node: node in half and keeps_scale(node)):
        peak = max(ranges[node].peak for node in region) or 1.0
        typical = min(ranges[node].typical or 1.0 for node in region)
        limit = _LARGEST_PEAK if region & unscalable else _RESCALED_PEAK
        in_range = peak <= limit and typical >= _SMALLEST_TYPICAL
        best = math.floor(math.log2(min(1 / typical, _RESCALED_PEAK / peak)))
        exponents |= dict.fromkeys(region, 0 if in_range else best)
    return exponents


def _takes_exponent(node: Node) -> bool:
    return keeps_scale(node) or bool(weight_power(node))


def _fits(node: Node, plan: Plan, ranges: Mapping[Node, Range]) -> bool:
    exponents = {tensor: plan.exponents[tensor] for tensor in (node, *node.sources)}
    if any(exponents.values()) and not _takes_exponent(node):
        return False
    if any(0 < ranges[x].typical * 2.0**e < _SMALLEST_TYPICAL for x, e in exponents.items()):
        return False
    constants, op = plan.constants(node), node.op
    numbers = op.parameters if isinstance(op, Unary) else [op.fill] if isinstance(op, Pad) else []
    # A bias may underflow: it is then far below the sum that it joins.
    precise = [*constants[:1], *map(np.array, numbers)]
    return all(_loss(values) <= _ROUNDING for values in precise) and all(
        math.isfinite(_loss(bias)) for bias in constants[1:]
    )


def _loss(values: Array) -> float:
    """The share of a tensor's norm that rounding changes. Infinite if an element overflows."""
    values = values[np.isfinite(values)]
    with np.errstate(over="ignore"):
        error = np.linalg.norm(values.astype(FLOAT16) - values)
    return float(error and error / np.linalg.norm(values))


def _components(
    nodes: Iterable[Node], joins_sources: Callable[[Node], bool] = lambda _: True
) -> list[set[Node]]:
    """The nodes in sets that edges among them connect."""
    component = {node: {node} for node in nodes}
    for node in filter(joins_sources, list(component)):
        for source in node.sources:
            if source in component and component[source] is not component[node]:
                smaller, larger = sorted((component[source], component[node]), key=len)
                larger |= smaller
                component |= dict.fromkeys(smaller, larger)
    return list({id(members): members for members in component.values()}.values())
