"""Exact identities between neighbouring convolutions, without their biases.

    commute:  spatial(temporal(x)) = temporal'(spatial'(x)), since they act along different axes
    merge:    second(first(x)) = merged(x) + edges(x)

A merged kernel sees the first convolution run on past the ends of its output, where the second saw
zero padding. The edge terms, small dense matrices, take that back out.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from orbitalc.graph import Array, Shape
from orbitalc.ops import Conv, Window

# What moving a value costs, in multiply-adds. It keeps rewrites from buying arithmetic with memory.
_ACTIVATION_COST, _WEIGHT_COST = 4, 8


@dataclass(frozen=True, eq=False)
class Edge:
    """Adds input samples from `first_input` on into output samples from `first_output` on."""

    first_input: int
    first_output: int
    weight: Array  # filters x inputs per group x input samples x output samples


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    op: Conv
    weight: Array
    input_shape: Shape
    edges: tuple[Edge, ...] = ()
    # Its input has this many blocks of filters, which must be interleaved first.
    interleave: int = 1

    @property
    def shape(self) -> Shape:
        return (len(self.weight), *self.op.slide(self.input_shape))

    @property
    def cost(self) -> int:
        edges = sum(edge.weight.size for edge in self.edges)
        moved = math.prod(self.input_shape) * (self.interleave > 1)
        extra = edges * (self.shape[1] + _WEIGHT_COST) + moved * _ACTIVATION_COST
        return layer_cost(self.shape, self.weight.shape) + extra


def layer_cost(output: Shape, weight: Shape) -> int:
    per_output = math.prod(weight[1:]) + _ACTIVATION_COST
    return math.prod(output) * per_output + math.prod(weight) * _WEIGHT_COST


def commute(temporal: Layer, spatial: Layer, limit: int) -> tuple[Layer, Layer] | None:
    """Runs the spatial layer first, unless that alone would cost more than `limit`."""
    if not (temporal.op.rows.is_identity and spatial.op.time.is_identity):
        return None
    if (
        spatial.op.rows.taps == 1
        or spatial.edges
        or max(temporal.interleave, spatial.interleave) > 1
    ):
        return None
    filters, per_filter = spatial.weight.shape[:2]
    channels, depth = temporal.input_shape[0], temporal.weight.shape[1]
    if temporal.op.groups > 1 and per_filter * depth > 1:
        return None
    # One new signal for each spatial filter, temporal filter that it reads, and input of that.
    middle = (filters * per_filter * depth, spatial.shape[1], temporal.input_shape[2])
    if math.prod(middle) * spatial.op.rows.taps > limit:
        return None
    reads = np.arange(len(temporal.weight)).reshape(spatial.op.groups, per_filter)
    reads = np.repeat(reads, filters // spatial.op.groups, axis=0)

    def regrouped(weight: Array) -> Array:
        return weight[reads].reshape(filters, -1, *weight.shape[2:])

    rows = np.tile(spatial.weight.reshape(-1, 1, spatial.op.rows.taps, 1), (depth, 1, 1, 1))
    edges = tuple(replace(edge, weight=regrouped(edge.weight)) for edge in temporal.edges)
    op = replace(temporal.op, groups=filters)
    return (
        Layer(spatial.name, replace(spatial.op, groups=channels), rows, temporal.input_shape),
        Layer(temporal.name, op, regrouped(temporal.weight), middle, edges, depth),
    )


def merge(first: Layer, second: Layer, limit: int) -> Layer | None:
    """One layer for both, unless it would cost more than `limit`."""
    if first.edges or second.edges or second.interleave > 1:
        return None
    pairs = list(zip(first.op.windows, second.op.windows, strict=True))
    rows_leak, time_leaks = (any(b.pads) and (a.taps, a.stride) != (1, 1) for a, b in pairs)
    plain = all(op.rows.is_identity and op.time.stride == 1 for op in (first.op, second.op))
    if rows_leak or (time_leaks and not plain):
        return None
    groups = math.gcd(first.op.groups, second.op.groups)
    op = Conv(_composed(*pairs[0]), _composed(*pairs[1]), groups)
    shape = (len(second.weight), first.input_shape[0] // groups, *op.each("taps"))
    if layer_cost(second.shape, shape) > limit:
        return None
    inner, outer = in_groups(first, groups), in_groups(second, groups)
    weight = np.zeros(shape)
    for tap in np.ndindex(*outer.shape[3:]):
        row, time = (
            (at * b.dilation * a.stride + np.arange(a.taps) * a.dilation) // merged.dilation
            for at, (a, b), merged in zip(tap, pairs, op.windows, strict=True)
        )
        product = outer[..., tap[0], tap[1]] @ inner.reshape(*inner.shape[:2], -1)
        weight[..., row[:, None], time] += product.reshape(*shape[:2], len(row), len(time))
    edges = _edges(first, second, inner, outer) if time_leaks else ()
    return Layer(second.name, op, weight, first.input_shape, edges, first.interleave)


def _composed(first: Window, second: Window) -> Window:
    steps = first.dilation * (first.taps > 1), second.dilation * first.stride * (second.taps > 1)
    dilation = math.gcd(*steps) or 1
    span = (second.span - 1) * first.stride + first.span
    pads = (own + other * first.stride for own, other in zip(first.pads, second.pads, strict=True))
    return Window((span - 1) // dilation + 1, first.stride * second.stride, dilation, *pads)


def in_groups(layer: Layer, groups: int) -> Array:
    """The weight as groups x filters x inputs x rows x taps, for fewer and larger groups."""
    joined = layer.op.groups // groups
    blocks = layer.weight.reshape(groups, joined, -1, *layer.weight.shape[1:])
    wide = np.einsum("gjoirt,jk->gjokirt", blocks, np.eye(joined))
    return wide.reshape(groups, len(layer.weight) // groups, -1, *layer.weight.shape[2:])


def _edges(first: Layer, second: Layer, inner: Array, outer: Array) -> tuple[Edge, ...]:
    before, after, length = first.op.time, second.op.time, first.shape[2]
    edges = []
    for start, stop in ((-after.ahead, 0), (length, length + after.behind)):
        padding = np.arange(start, stop)
        reach = start - before.ahead, stop - 1 - before.ahead + before.span
        inputs = np.arange(max(reach[0], 0), min(reach[1], first.input_shape[2]))
        reach = start + after.ahead - after.span + 1, stop + after.ahead
        outputs = np.arange(max(reach[0], 0), min(reach[1], second.shape[2]))
        if len(padding) and len(inputs) and len(outputs):
            into = _banded(inner[:, :, :, 0], before, padding, inputs)
            out_of = _banded(outer[:, :, :, 0], after, outputs, padding)
            leak = np.einsum("goftj,gfcji->gocit", out_of, into, optimize=True)
            edges.append(Edge(int(inputs[0]), int(outputs[0]), -leak.reshape(-1, *leak.shape[2:])))
    return tuple(edges)


def _banded(taps: Array, window: Window, outputs: Array, inputs: Array) -> Array:
    """A stride-1 convolution as a matrix from some input positions to some output positions."""
    tap, between = np.divmod(inputs - outputs[:, None] + window.ahead, window.dilation)
    inside = (between == 0) & (tap >= 0) & (tap < window.taps)
    return taps[..., np.where(inside, tap, 0)] * inside
