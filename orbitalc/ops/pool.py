"""Average and max pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from orbitalc.graph import Array, Constant, Node, Shape
from orbitalc.loops.lowering import Lowering, Tensor, as_formula
from orbitalc.loops.nest import fold, index_over, loop
from orbitalc.loops.tensors import Formula
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.base import require
from orbitalc.ops.bounds import AffineMap, Bounds, tournament
from orbitalc.ops.conv import Conv
from orbitalc.ops.filters import FilterTrace, Labels
from orbitalc.ops.indexing import pad, placed, take
from orbitalc.ops.layout import Expand, merged, rearrange
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.window import Window, WindowOp, on_planes, read_windows
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term


@dataclass(frozen=True)
class Pool(WindowOp):
    """An average counts padding as zeros. A maximum ignores it."""

    average: bool = True

    @property
    def title(self) -> str:
        return "AveragePool" if self.average else "MaxPool"

    def infer(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], *self.slide(shapes[0]))

    def write(self, node: Node, out: OnnxWriter) -> str:
        counting = {"count_include_pad": 1} if self.average else {}
        return out.add(self.title, node.source, **self.onnx_attributes(), **counting)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        from torch.nn.functional import avg_pool2d, max_pool2d

        taps, stride = self.each("taps"), self.each("stride")
        if self.average:
            return avg_pool2d(self.torch_padded(inputs[0]), taps, stride)
        x = self.torch_padded(inputs[0], -math.inf)
        return max_pool2d(x, taps, stride, 0, self.each("dilation"))

    @property
    def run(self) -> int:
        """The length of the back-to-back runs of samples that all windows are made of."""
        time = self.time
        return 1 if any(time.pads) or time.dilation > 1 else math.gcd(time.taps, time.stride)

    @property
    def _over_runs(self) -> Window:
        return replace(
            self.time, taps=self.time.taps // self.run, stride=self.time.stride // self.run
        )

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        function = "add" if self.average else "max"
        x, time = loops.tensor(node.source), self.time
        if self.run > 1:
            # Each run is folded once, where possible inside the loops that produce it.
            runs = as_formula(x).pooled(function, 2, self.run, loops.most_folds)
            runs = runs or loops.view(node.source).formula().pooled(function, 2, self.run)
            assert runs is not None
            x, time = runs, self._over_runs
        if not (self.rows.is_identity and time.is_identity):
            view = loops.padded(
                x, [(0, 0), self.rows.pads, time.pads], 0.0 if self.average else -math.inf
            )
            index = channel, row, sample = index_over(node.shape)
            row_tap, tap = loop(self.rows.taps), loop(time.taps)
            body = view.at(channel, self.rows.position(row, row_tap), time.position(sample, tap))
            x = Formula(node.shape, index, fold(function, [row_tap, tap], body), view.inner)
        x = as_formula(x)
        return replace(x, expr=x.expr * (1 / math.prod(self.each("taps")))) if self.average else x

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        (x,) = inputs
        if self.average:
            return [(flow * (1 / math.prod(self.each("taps")))).then(self._spread, x.shape)]
        if self.rows.is_identity or self.time.is_identity:
            axis = 2 if self.rows.is_identity else 1
            return [_to_maxima(flow, result, x, axis, self.windows[axis - 1])]
        in_rows = x.then(replace(self, rows=Window()))
        flow = _to_maxima(flow, result, in_rows, 1, self.rows)
        return [_to_maxima(flow, in_rows, x, 2, self.time)]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        (x,) = inputs
        if self.average:
            terms = math.prod(self.each("taps"))
            return AffineMap(lambda x: x.then(self), terms, lambda x: x.peaks(self.rows, self.time))
        for axis, window in enumerate(self.windows, 1):
            positions = _positions(window, x.shape[axis])
            inside = (positions >= 0) & (positions < x.shape[axis])
            if not inside.any(1).all():
                return None
            # A tap in the padding repeats one that is not.
            repeated = np.where(inside, positions, -1).max(1, keepdims=True)
            taps = np.where(inside, positions, repeated).T.tolist()
            x = tournament([x.taken(axis, tap) for tap in taps])
        return x

    def _spread(self, flow: Node, shape: Shape) -> Node:
        """Adds each value into all of its window: once for each run, which then repeats it."""
        time, runs = self._over_runs, shape[2] // self.run
        if not (self.rows.is_identity and time.is_identity):
            box = np.ones((shape[0], 1, self.rows.taps, time.taps), np.float32)
            summing = Conv(self.rows, time, shape[0])
            flow = summing.transposed(flow, Constant(box, "box", "fixed"), (*shape[:2], runs))
        if self.run > 1:
            flow = merged(Expand((*flow.shape, self.run))(rearrange(flow, [0, 1, 2, None])), 2)
        return pad(flow, 2, 0, shape[2] - flow.shape[2])

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        labels = list(filters[node.source])
        for axis, window in enumerate(self.windows, 1):
            if not window.is_identity:
                filters.freeze(node, labels[axis], why="pools over them")
                labels[axis] = np.zeros(node.shape[axis], int)
        return tuple(labels)


def _to_maxima(flow: Term, peaks: Term, x: Term, axis: int, window: Window) -> Term:
    """Gives each window's flow to the first of its largest elements."""
    x, total = x.then(pad, axis, *window.pads, -math.inf), None
    for start in range(0, window.span, window.dilation):
        positions = range(start, x.shape[axis], window.stride)[: flow.shape[axis]]
        shortfall = x.then(take, axis, positions) - peaks
        share, flow = shortfall.if_negative(0.0, flow), shortfall.if_negative(flow, 0.0)
        share = share.then(placed, axis, start, window.stride, x.shape[axis])
        total = total + share if total else share
    assert total is not None
    return total.then(pad, axis, -window.ahead, -window.behind)


def _rounded_up(window: Window, size: int) -> Window:
    """Adds the padding that `ceil_mode` implies. No window may start inside that padding."""
    count = -((window.span - size - sum(window.pads)) // window.stride) + 1
    count -= (count - 1) * window.stride >= size + window.ahead
    needed = (count - 1) * window.stride + window.span - size - window.ahead
    return replace(window, behind=max(needed, 0))


def _positions(window: Window, size: int) -> Array:
    """Where each tap of each window falls in the input."""
    taps = np.arange(window.taps) * window.dilation - window.ahead
    return np.arange(window.output(size))[:, None] * window.stride + taps


def _counted(window: Window, size: int, declared: Window, count_padding: bool) -> Array:
    """How many taps of each window count towards its average."""
    positions = _positions(window, size)
    low, high = (-declared.ahead, size + declared.behind) if count_padding else (0, size)
    return ((positions >= low) & (positions < high)).sum(1)


@reads("AveragePool", "MaxPool")
def _read_pool(node: OnnxNode) -> Node:
    average = node.op_type == "AveragePool"
    declared = read_windows(node, node.get("kernel_shape"))
    automatic = node.get("auto_pad", "").startswith("SAME") and max(node.get("dilations", [1])) > 1
    require(not automatic, "runtimes disagree on dilation with auto_pad; give explicit pads")
    sizes, windows = node.x.shape[2:], declared
    if node.get("ceil_mode", 0):
        windows = list(map(_rounded_up, declared, sizes))

    def pool(x: Node, rows: Window, time: Window) -> Node:
        if rows.is_identity and time.is_identity:
            return x
        if average and max(rows.dilation, time.dilation) > 1:  # opset 17 has no such pooling
            box = np.full((x.shape[0], 1, rows.taps, time.taps), 1 / (rows.taps * time.taps))
            weight = Constant(box.astype(np.float32), f"{node.name}.box", "fixed")
            return Conv(rows, time, x.shape[0])(x, weight, name=node.name)
        planes = [rows, time]
        for axis, window in enumerate(planes, 1):
            if max(window.pads) >= window.taps:  # more than runtimes accept as an attribute
                x = pad(x, axis, *window.pads, 0.0 if average else -math.inf)
                planes[axis - 1] = replace(window, ahead=0, behind=0)
        return Pool(planes[0], planes[1], average)(x, name=node.name)

    result = on_planes(node.x, windows, pool)
    for axis, window in enumerate(windows if average else []):
        counts = _counted(window, sizes[axis], declared[axis], node.get("count_include_pad", 0))
        require(counts.all(), "one of its windows holds only padding")
        if (counts != window.taps).any():
            shape = (-1, *[1] * (len(windows) - axis - 1))
            factors = (window.taps / counts).astype(np.float32).reshape(shape)
            result = binary("Mul", result, Constant(factors, f"{node.name}.edges", "fixed"))
    return result
