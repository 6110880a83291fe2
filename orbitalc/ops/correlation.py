"""The gradient of a convolution with respect to its weight. It exists only as loops."""

from __future__ import annotations

from dataclasses import dataclass

from orbitalc.graph import Node, Shape
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import fold, loop
from orbitalc.loops.tensors import Formula
from orbitalc.ops.base import Op
from orbitalc.ops.conv import Conv


@dataclass(frozen=True)
class Correlation(Op):
    """Inputs: the convolution's input, and the gradient at its output."""

    conv: Conv

    def infer(self, *shapes: Shape) -> Shape:
        x, flow = shapes
        return (flow[0], x[0] // self.conv.groups, *self.conv.each("taps"))

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        (filters, depth, row_taps, taps), conv = node.shape, self.conv
        (_, rows, length), made = node.inputs[1].shape, filters // conv.groups
        # With taps in the lanes, samples a whole vector apart share their loads.
        run = loops.lanes if taps >= 2 * loops.lanes else 1
        extra = -length % run
        margins = [
            (0, 0),
            conv.rows.pads,
            (conv.time.ahead, conv.time.behind + extra * conv.time.stride),
        ]
        x = loops.padded(loops.tensor(node.inputs[0]), margins, inner=2)
        flow = loops.padded(loops.tensor(node.inputs[1]), [(0, 0), (0, 0), (0, extra)], inner=2)
        group, row, sample = (
            loop(conv.groups),
            loop(rows),
            loop((length + extra) // run) * run + loop(run),
        )
        index = output, source, row_tap, tap = (
            group * made + loop(made),
            loop(depth),
            loop(row_taps),
            loop(taps),
        )
        position = conv.rows.position(row, row_tap), conv.time.position(sample, tap)
        product = x.at(group * depth + source, *position) * flow.at(output, row, sample)
        inner = max((dim for dim, size in enumerate(node.shape) if size > 1), default=0)
        return Formula(node.shape, index, fold("add", [row, sample], product), inner)
