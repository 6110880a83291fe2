"""The geometry that convolution and pooling share, on tensors of filters x rows x time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orbitalc.graph import Node, Shape
from orbitalc.loops.nest import Affine
from orbitalc.ops.base import Op, check_axis, require
from orbitalc.ops.layout import rearrange, reshape
from orbitalc.ops.reader import OnnxNode


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    ahead: int = 0
    behind: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def pads(self) -> tuple[int, int]:
        return self.ahead, self.behind

    @property
    def is_identity(self) -> bool:
        return (self.taps, self.stride, self.ahead, self.behind) == (1, 1, 0, 0)

    def covers(self, size: int) -> bool:
        """Whether the kernel sits once on the whole axis."""
        return self.taps == self.span == size and not any(self.pads)

    def output(self, size: int) -> int:
        padded = self.ahead + size + self.behind
        require(
            padded >= self.span, f"its window of {self.span} is longer than its input of {size}"
        )
        return (padded - self.span) // self.stride + 1

    def position(self, output: Affine, tap: Affine) -> Affine:
        """Where a tap falls in the padded input."""
        return output * self.stride + tap * self.dilation


@dataclass(frozen=True)
class WindowOp(Op):
    rows: Window = Window()
    time: Window = Window()

    @property
    def windows(self) -> tuple[Window, Window]:
        return self.rows, self.time

    @property
    def is_padded(self) -> bool:
        return any(self.rows.pads + self.time.pads)

    def slide(self, shape: Shape) -> tuple[int, int]:
        require(len(shape) == 3, f"it needs filters, rows and time, not shape {shape}")
        return self.rows.output(shape[1]), self.time.output(shape[2])

    def each(self, attribute: str) -> list[int]:
        return [getattr(window, attribute) for window in self.windows]

    def onnx_attributes(self) -> dict[str, Any]:
        pads = self.each("ahead") + self.each("behind")
        attributes = {"kernel_shape": self.each("taps"), "strides": self.each("stride")}
        dilated = {"dilations": self.each("dilation")} if max(self.each("dilation")) > 1 else {}
        return {**attributes, "pads": pads, **dilated}

    def torch_padded(self, x: Any, fill: float = 0.0) -> Any:
        from torch.nn.functional import pad

        return pad(x, [*self.time.pads, *self.rows.pads], value=fill) if self.is_padded else x


def read_windows(node: OnnxNode, kernel: Sequence[int]) -> list[Window]:
    """One window for each axis after the channels, with every kind of padding made explicit."""
    sizes, count = node.x.shape[2:], len(kernel)
    require(count == len(sizes), f"its {count}-D kernel does not fit shape {node.x.shape}")
    strides, dilations = node.get("strides", [1] * count), node.get("dilations", [1] * count)
    pads, mode = node.get("pads", [0] * 2 * count), node.get("auto_pad", "NOTSET")
    require(min(*kernel, *strides, *dilations) > 0 <= min(pads), "its window is not valid")
    windows = []
    for size, *settings in zip(
        sizes, kernel, strides, dilations, pads[:count], pads[count:], strict=True
    ):
        window = Window(*settings)
        if mode in ("SAME_UPPER", "SAME_LOWER"):
            total = max((size - 1) // window.stride * window.stride + window.span - size, 0)
            ahead = (total + (mode == "SAME_LOWER")) // 2
            window = replace(window, ahead=ahead, behind=total - ahead)
        elif mode == "VALID":
            window = replace(window, ahead=0, behind=0)
        check_axis(max(size + sum(window.pads), window.stride))
        windows.append(window if window.taps > 1 else replace(window, dilation=1))
    return windows


def on_planes(
    x: Node, windows: Sequence[Window], apply: Callable[[Node, Window, Window], Node]
) -> Node:
    """Runs a 2-D operator on an ONNX tensor of any rank whose kernel moves along two axes at most.

    The batch axis counts as one more axis along which nothing moves, because some models put
    electrodes there. All axes of that kind merge into one.
    """
    slides = dict(zip((0, *range(2, len(x.shape))), (Window(), *windows), strict=True))
    order = list(slides)
    if sum(x.shape[axis] > 1 or not slides[axis].is_identity for axis in order) > 2:
        order.sort(key=lambda axis: not slides[axis].is_identity)
    axes = [(slides[axis], x.shape[axis]) for axis in order]
    sizes = [window.output(size) for window, size in axes]
    for at in reversed(range(len(axes))):
        if len(axes) > 2 and axes[at][0].is_identity and axes[at][1] == 1:
            del axes[at]
    while len(axes) > 2 and axes[1][0].is_identity:
        axes[:2] = [(Window(), axes[0][1] * axes[1][1])]
    require(len(axes) <= 2, "3-D windows are not supported")
    (rows, height), (time, length) = [(Window(), 1), *axes][-2:]
    x = reshape(rearrange(x, [1, *order]), (x.shape[1], height, length))
    result = apply(x, rows, time)
    result = reshape(result, (result.shape[0], *sizes))
    return rearrange(result, [[1, *order].index(axis) for axis in range(len(order) + 1)])
