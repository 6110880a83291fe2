"""Convolution, for any number of groups."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from orbitalc.graph import Array, Constant, Node, Shape
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import fold, loop
from orbitalc.loops.tensors import Formula, replaced
from orbitalc.ops.base import Kept, Op, require
from orbitalc.ops.bounds import AffineMap, Bounds, magnitudes
from orbitalc.ops.filters import FilterTrace, Labels, Mixing
from orbitalc.ops.indexing import pad, take
from orbitalc.ops.layout import kept_shape, merged, rearrange, reshape
from orbitalc.ops.quantization import written_weight
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.window import Window, WindowOp, on_planes, read_windows
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term


@dataclass(frozen=True)
class Conv(WindowOp):
    """Inputs: the tensor, a weight of filters x inputs per group x rows x taps, maybe a bias."""

    groups: int = 1

    def infer(self, *shapes: Shape) -> Shape:
        x, weight, *bias = shapes
        require(
            weight[1] * self.groups == x[0] and weight[0] % self.groups == 0,
            f"a weight of shape {weight} in {self.groups} groups does not fit {x[0]} channels",
        )
        require(list(weight[2:]) == self.each("taps"), "its kernel_shape is not its weight's")
        require(bias in ([], [weight[:1]]), f"its bias does not fit {weight[0]} filters")
        return (weight[0], *self.slide(x))

    def macs(self, node: Node) -> int:
        return node.size * math.prod(node.inputs[1].shape[1:])

    def write(self, node: Node, out: OnnxWriter) -> str:
        weight, *bias = node.constants
        operands = node.source, written_weight(out, node, weight), *bias
        return out.add("Conv", *operands, group=self.groups, **self.onnx_attributes())

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        from torch.nn.functional import conv2d

        x, weight, *bias = inputs
        even = self.each("ahead") == self.each("behind")
        x, padding = (x, self.each("ahead")) if even else (self.torch_padded(x), [0, 0])
        stride, dilation = self.each("stride"), self.each("dilation")
        return conv2d(x, weight, bias[0] if bias else None, stride, padding, dilation, self.groups)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        weight, *bias = map(loops.view, node.constants)
        made, depth = weight.shape[0] // self.groups, weight.shape[1]
        margins = [(0, 0), self.rows.pads, self.time.pads]
        x = loops.padded(loops.tensor(node.source), margins, inner=2)
        if x.buffer.kind == "input" and made > 1 and depth * self.rows.taps > 1:
            x = loops.spread(x)
        group, row, sample = loop(self.groups), loop(node.shape[1]), loop(node.shape[2])
        output = group * made + loop(made)
        source, row_tap, tap = loop(depth), loop(self.rows.taps), loop(self.time.taps)
        if made == 1 and self.time.taps % loops.lanes == 0:
            # No other filter shares a load, but taps a whole vector apart can.
            tap = loop(self.time.taps // loops.lanes) * loops.lanes + loop(loops.lanes)
        position = self.rows.position(row, row_tap), self.time.position(sample, tap)
        product = x.at(group * depth + source, *position) * weight.at(output, source, row_tap, tap)
        total = fold("add", [source, row_tap, tap], product, bias[0].at(output) if bias else None)
        inner = 2 if node.shape[2] > 1 else int(np.argmax(node.shape))
        return Formula(node.shape, (output, row, sample), total, inner)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow.then(self.transposed, result.node.constants[0], inputs[0].shape)]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        def largest(x: Term) -> Term:
            grouped = x.reshaped(self.groups, x.shape[0] // self.groups, *x.shape[1:])
            peaks = grouped.reduced("Max", 1).rearranged([0, 2, 3]).peaks(self.rows, self.time)
            shape = self.groups, result.shape[0] // self.groups, *result.shape[1:]
            return peaks.rearranged([0, None, 1, 2]).expanded(shape).reshaped(*result.shape)

        weight = magnitudes(inputs[1])
        return AffineMap(lambda x: x.then(self, weight), math.prod(weight.shape[1:]), largest)

    def transposed(self, flow: Node, weight: Constant, shape: Shape) -> Node:
        """The adjoint, which gives `shape`. It is a convolution too.

        Along a strided axis, each phase of the stride is a filter of its own, so no zeros are
        multiplied.
        """
        kernel = weight.array.reshape(self.groups, -1, *weight.shape[1:])
        windows, margins, phases = [], [], []
        for axis, window in enumerate(self.windows, 1):
            stride = window.span if flow.shape[axis] == 1 else window.stride
            kernel = _in_phases(kernel, 2 * axis + 1, window, stride)
            turned = Window(kernel.shape[2 * axis + 1], 1, window.dilation if stride == 1 else 1)
            # In strides, the part of the padded input that is wanted, and the most that is reached.
            first, stop = window.ahead // stride, -(-(window.ahead + shape[axis]) // stride)
            ahead, behind = turned.span - 1 - first, stop - flow.shape[axis]
            flow = pad(flow, axis, min(ahead, 0), min(behind, 0))
            windows.append(replace(turned, ahead=max(ahead, 0), behind=max(behind, 0)))
            margins.append(window.ahead % stride)
            phases.append(stride)
        kernel = kernel.transpose(0, 2, 4, 6, 1, 3, 5)[..., ::-1, ::-1]
        turned_weight = weight.holding(kernel.reshape(-1, *kernel.shape[4:]))
        x = Conv(windows[0], windows[1], self.groups)(flow, turned_weight)
        x = rearrange(reshape(x, (shape[0], *phases, *x.shape[1:])), [0, 3, 1, 4, 2])
        x = merged(merged(x, 3), 1)
        for axis, margin in enumerate(margins, 1):
            x = take(x, axis, range(margin, margin + shape[axis]))
        return x

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        """Groups must stay equal in size. That one rule covers dense, grouped and depthwise.

        A group that has one input goes with that input. Otherwise every group loses the same
        inputs and the same filters.
        """
        weight = node.constants[0].array
        made, depth = weight.shape[0] // self.groups, weight.shape[1]
        sources = filters[node.source][0].reshape(self.groups, depth)
        follows = depth == 1 and self.groups > 1 and bool(sources.any())
        if follows:
            outputs, inputs = np.repeat(sources, made), np.zeros(1, int)
        else:
            outputs, inputs = filters.create(node, made, self.groups), filters.tie(node, sources)
            energy = np.square(weight, dtype=float).sum((2, 3)).reshape(self.groups, made, depth)
            blocks = np.einsum("goi,gh->gohi", energy, np.eye(self.groups))
            filters.mixings.append(
                Mixing(node.source, 0, blocks.reshape(len(outputs), -1), outputs)
            )
        labels, kernel = [outputs], [outputs, inputs]
        for axis, window in enumerate(self.windows, 1):
            own = filters[node.source][axis]
            labels.append(own if window.is_identity else np.zeros(node.shape[axis], int))
            consumed = window.covers(len(own)) and not window.is_identity
            kernel.append(own if consumed else np.zeros(window.taps, int))
            if consumed:
                energy = np.square(weight, dtype=float).sum((1, 4 - axis))
                filters.mixings.append(Mixing(node.source, axis, energy, outputs))
            elif not window.is_identity:
                filters.freeze(node, own, why="slides over them")
        filters.bind(node, 1, tuple(kernel))
        filters.bind(node, 2, (outputs,))
        return tuple(labels)

    def resized(self, node: Node, inputs: Sequence[Kept], output: Kept) -> Op:
        _, depth, rows, taps = kept_shape(inputs[1])
        groups = kept_shape(inputs[0])[0] // depth
        return Conv(replace(self.rows, taps=rows), replace(self.time, taps=taps), groups)


def _in_phases(kernel: Array, axis: int, window: Window, stride: int) -> Array:
    """Splits an axis of taps into whole strides and the phases within one."""
    if stride > 1:
        dense = np.zeros(replaced(kernel.shape, axis, window.span + -window.span % stride))
        dense[(*[slice(None)] * axis, slice(0, window.span, window.dilation))] = kernel
        kernel = dense
    return kernel.reshape(*kernel.shape[:axis], -1, stride, *kernel.shape[axis + 1 :])


@reads("Conv")
def _read_conv(node: OnnxNode) -> Node:
    weight = node.weight(1)
    bias = [node.weight(2)] if node.has(2) else []
    groups = node.get("group", 1)
    require(groups > 0 and len(weight.shape) > 2, "its weight or group count is not valid")

    def convolve(x: Node, rows: Window, time: Window) -> Node:
        shape = (*weight.shape[:2], rows.taps, time.taps)
        kernel = weight if weight.shape == shape else weight.holding(weight.array.reshape(shape))
        return Conv(rows, time, groups)(x, kernel, *bias, name=node.name)

    x, windows = node.x, read_windows(node, weight.shape[2:])
    for axis, window in enumerate(windows, 2):
        if len(windows) > 2 and window.covers(x.shape[axis]):
            # In a 3-D layer, an axis that the kernel covers whole joins the input channels.
            order = [0, 1, axis, *(other for other in range(2, len(x.shape)) if other != axis)]
            x = reshape(rearrange(x, order), _joined(x.shape, axis))
            joined = rearrange(weight, order).array.reshape(_joined(weight.shape, axis))
            weight, windows[axis - 2] = weight.holding(joined), Window()
    return on_planes(x, windows, convolve)


def _joined(shape: Shape, axis: int) -> Shape:
    return replaced(replaced(shape, 1, shape[1] * shape[axis]), axis, 1)
