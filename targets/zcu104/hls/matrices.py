"""Lays out a layer's weights for the channels of the stream that it reads."""

from __future__ import annotations

import math

import numpy as np

from orbitalc.graph import Array, Node
from orbitalc.ops import (
    Conv,
    Window,
)
from orbitalc.targets.zcu104.hls.plan import View, need


def biases_of(node: Node) -> Array:
    weight, *bias = node.constants
    return bias[0].array if bias else np.zeros(weight.shape[0])


def ungrouped(weight: Array, groups: int) -> Array:
    """As rows x taps x inputs x filters, with zeros between groups."""
    (filters, depth, *window), made = weight.shape, len(weight) // groups
    kernels = np.zeros((*window, depth * groups, filters))
    for group in range(groups):
        inputs, outputs = (slice(group * n, (group + 1) * n) for n in (depth, made))
        kernels[..., inputs, outputs] = weight[outputs].transpose(2, 3, 1, 0)
    return kernels


def all_rows(op: Conv, kernels: Array, x: View, rows: int) -> Array:
    """The matrix for a stream that holds every row in each step. The result goes row by row."""
    matrix = np.zeros((op.time.taps, x.layer.channels, rows, kernels.shape[-1]))
    for row, tap in np.ndindex(rows, op.rows.taps):
        source = row * op.rows.stride + tap * op.rows.dilation - op.rows.ahead
        if 0 <= source < x.places.shape[1]:
            matrix[:, :, row] += _on_channels(kernels[tap], x, source)
    return matrix.reshape(*matrix.shape[:2], -1)


def row_by_row(op: Conv, rows: int) -> Window:
    """The window for a stream that takes a step for each row, as a wide tensor must."""
    time = op.time
    pads = time.ahead * rows, time.behind * rows
    if op.rows.is_identity and time.stride == 1:
        return Window(time.taps, 1, time.dilation * rows, *pads)
    need(op.rows.covers(rows) and time.dilation == 1, "it slides over too many rows")
    return Window(time.taps * rows, time.stride * rows, 1, *pads)


def one_row(kernels: Array, x: View) -> Array:
    """The matrix for that window."""
    in_order = kernels.swapaxes(0, 1).reshape(-1, *kernels.shape[2:])
    return _on_channels(in_order, x, 0)


def _on_channels(kernels: Array, x: View, row: int) -> Array:
    """Taps x inputs x filters, with the inputs moved to the channels that hold this row."""
    matrix = np.zeros((x.layer.channels, len(kernels), kernels.shape[-1]))
    np.add.at(matrix, x.channels[:, row, 0], kernels.swapaxes(0, 1))
    return matrix.swapaxes(0, 1)


def in_groups(matrix: Array) -> Array:
    """Taps x inputs x outputs as the blocks on its diagonal, as many as can be."""
    taps, inputs, outputs = matrix.shape
    used, common = np.count_nonzero(matrix, 0), math.gcd(inputs, outputs)
    for groups in (count for count in range(common, 0, -1) if not common % count):
        each, shape = np.arange(groups), (groups, inputs // groups, groups, outputs // groups)
        if used.reshape(shape)[each, :, each].sum() == used.sum():
            break
    return matrix.reshape(taps, *shape)[:, each, :, each].swapaxes(0, 1)
