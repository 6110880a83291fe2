"""Finds the streaming layers that compute a graph, or the nodes that none can."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from orbitalc.analysis.logits import Head
from orbitalc.errors import ModelError
from orbitalc.graph import Array, Graph, Node
from orbitalc.ops import (
    BatchNorm,
    Binary,
    Conv,
    Gather,
    Linear,
    Pool,
    Rearrange,
    Reduce,
    Reshape,
    Slice,
    Unary,
    Window,
)
from orbitalc.ops import Pad as PadOp
from orbitalc.targets.zcu104.hls.matrices import (
    all_rows,
    biases_of,
    in_groups,
    one_row,
    row_by_row,
    ungrouped,
)
from orbitalc.targets.zcu104.hls.plan import (
    STREAM_BITS,
    USUAL_BITS,
    Layer,
    Plan,
    Unmappable,
    View,
    need,
    over_time,
    require_time,
)
from orbitalc.targets.zcu104.hls.pointwise import affine_of, evaluate_run, is_pointwise
from orbitalc.targets.zcu104.hls.stages import Add, Curve, Input, MaxPool, Mix, Pad, Relu, Stage

# hls4ml holds a window in registers, and this is its limit for an array of them.
_MOST_REGISTERS = 4096
# hls4ml copies a stream seven times at most, and one copy is watched.
_MOST_COPIES = 6
_LISTED_PROBLEMS = 8
_SQUARE = Unary("Pow", (2.0,))


def lower(graph: Graph) -> Plan:
    """Raises a ModelError that lists the nodes that no layer computes."""
    if len(graph.outputs) > 1:
        raise ModelError(f"the FPGA gives one output, and this model has {len(graph.outputs)}")
    logits, attempts = replace(graph, outputs=(Head.of(graph).logits,)), []
    for axes, steps in _streams(graph.input.shape):
        attempts.append(attempt := _Lowering(logits, axes, steps))
        if not attempt.problems:
            return Plan(graph, axes, tuple(attempt.layers), attempt.views)
    problems = min((attempt.problems for attempt in attempts), key=len)
    lines = [f"{node.name} ({node.op.title}): {why}" for node, why in problems.items()]
    if len(lines) > _LISTED_PROBLEMS:
        by_kind: dict[str, list[str]] = {}
        for node, why in problems.items():
            by_kind.setdefault(f"({node.op.title}): {why}", []).append(node.name)
        lines = [f"{', '.join(names)} {kind}" for kind, names in by_kind.items()]
    raise ModelError(f"hls4ml cannot stream {len(problems)} of the nodes: {'; '.join(lines)}")


def _streams(shape: Sequence[int]) -> Iterator[tuple[tuple[int, ...], int]]:
    """Orders of a trial's axes, with their steps. A step is a sample, or failing that, a value."""
    for time in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
        axes = (time, *(axis for axis in range(len(shape)) if axis != time))
        yield from ((axes, steps) for steps in dict.fromkeys([shape[time], math.prod(shape)]))


class _Lowering:
    def __init__(self, graph: Graph, axes: tuple[int, ...], steps: int) -> None:
        self.graph, source = graph, graph.input
        self.layers: list[Layer] = []
        self.problems: dict[Node, str] = {}
        # The nodes that a Curve has taken in, and whose last one has the view.
        self.absorbed: set[Node] = set()
        self.views: dict[Node, View] = {}
        shape = steps, source.size // steps
        places = np.arange(source.size).reshape([source.shape[axis] for axis in axes])
        try:
            first = self._add(source, (), shape, Input.of, shape=shape)
            self.views[source] = View(first, places.transpose(np.argsort(axes)))
        except Unmappable as problem:
            self.problems[source] = str(problem)
        for node in graph.nodes:
            self._visit(node)
        if not self.problems:
            self._check_ends()

    def _visit(self, node: Node) -> None:
        if node in self.absorbed:
            return
        try:
            build = self._builder(node)
            # Past a problem, only the kinds of the nodes can be judged.
            if all(source in self.views for source in node.sources):
                build(node, self.views[node.source])
        except Unmappable as problem:
            self.problems[node] = str(problem)

    def _check_ends(self) -> None:
        output, last = self.graph.outputs[0], self.layers[-1]
        view = self.views[output]
        whole = np.array_equal(view.places.ravel(), np.arange(last.steps * last.channels))
        if view.layer is not last or not whole or not last.sources:
            self.problems[output] = "the scores must be all that the last layer gives"
        for layer in self.layers:
            if sum(other.sources.count(layer) for other in self.layers) > _MOST_COPIES:
                self.problems[layer.node] = f"more than {_MOST_COPIES} layers read it"

    def _builder(self, node: Node) -> Callable[[Node, View], None]:
        op = node.op
        if op == Unary("Relu"):
            return self._relu
        if is_pointwise(node) or _is_average(node):
            return self._curve
        if isinstance(op, Binary):
            if node.constants and affine_of(node) is not None:
                return self._scale
            need(op.kind == "Add" and not node.constants, "only Add can join two tensors")
            return self._sum
        if isinstance(op, Pool) or (isinstance(op, Reduce) and op.kind == "Max"):
            return self._max_pool
        builders = {
            Rearrange: self._select,
            Reshape: self._select,
            Gather: self._select,
            Slice: self._slice,
            PadOp: self._pad,
            Conv: self._conv,
            Linear: self._linear,
            BatchNorm: self._scale,
        }
        need(type(op) in builders, "there is no such layer")
        return builders[type(op)]

    def _add(
        self,
        node: Node,
        sources: tuple[Layer, ...],
        size: tuple[int, int],
        make: Callable[..., Stage],
        **parts: Any,
    ) -> Layer:
        most = STREAM_BITS // USUAL_BITS
        need(size[1] <= most, f"it has {size[1]} values at a time, and a stream holds {most}")
        self.layers.append(Layer(node, sources, *size, make, parts))
        return self.layers[-1]

    def _after(self, node: Node, x: Layer, steps: int, make: Any, **parts: Any) -> Layer:
        return self._add(node, (x,), (steps, x.channels), make, **parts)

    def _padded(self, x: Layer, ahead: int, behind: int) -> Layer:
        if not ahead and not behind:
            return x
        steps = ahead + x.steps + behind
        return self._after(x.node, x, steps, Pad.at, ahead=ahead, behind=behind)

    def _select(self, node: Node, x: View) -> None:
        op = node.op
        if isinstance(op, Rearrange):
            places = op.apply(x.places)
        elif isinstance(op, Gather):
            places = x.places.take(op.indices, op.axis)
        elif isinstance(op, Slice):
            places = x.places.take(range(op.start, op.stop, op.step), op.axis)
        else:
            places = x.places.reshape(node.shape)
        self.views[node] = View(x.layer, places)

    def _slice(self, node: Node, x: View) -> None:
        self._select(node, x)
        kept = self.views[node]
        first, last = int(kept.steps.min()), int(kept.steps.max())
        layer = self._padded(x.layer, -first, last + 1 - x.layer.steps)
        self.views[node] = View(layer, kept.places - first * layer.channels)

    def _pad(self, node: Node, x: View) -> None:
        op = node.op
        assert isinstance(op, PadOp)
        need(op.fill == 0, "it pads with something other than zeros")
        require_time(x, op.axis)
        layer = self._padded(x.layer, op.ahead, op.behind)
        self.views[node] = over_time(layer, x.channels.take([0], op.axis), op.axis)

    def _relu(self, node: Node, x: View) -> None:
        self.views[node] = View(self._after(node, x.layer, x.layer.steps, Relu.at), x.places)

    def _sum(self, node: Node, x: View) -> None:
        y = self.views[node.sources[1]]
        sizes = {(view.layer.steps, view.layer.channels) for view in (x, y)}
        same = len(sizes) == 1 and np.array_equal(x.places, y.places)
        need(same, "its two tensors do not arrive in the same order")
        self.views[node] = View(self._add(node, (x.layer, y.layer), sizes.pop(), Add.of), x.places)

    def _curve(self, node: Node, x: View) -> None:
        """Takes in as much of square, average, function as follows."""
        window, axis, squares = Window(), None, self._starts_power(node)
        run = [node, *self.graph.users[node]] if squares else [node]
        pool = run[-1] if _is_average(run[-1]) else None
        while (user := self._only_user(run[-1])) and is_pointwise(user):
            if self._starts_power(user):
                break
            run.append(user)
        if pool:
            axis, window = _pooling(pool, x)
        sums = pool is not None and isinstance(pool.op, Reduce) and pool.op.kind == "Sum"
        function = partial(evaluate_run, run[run.index(pool) + 1 :] if pool else run, sums, window)
        source, window = self._padded(x.layer, *window.pads), _unpadded(window)
        parts = {"window": window, "squares": squares, "function": function}
        layer = self._after(run[-1], source, window.output(source.steps), Curve.of, **parts)
        self.absorbed.update(run)
        self.views[run[-1]] = View(layer, x.places)
        if axis is not None:
            self.views[run[-1]] = over_time(layer, x.channels.take([0], axis), axis)

    def _starts_power(self, node: Node) -> bool:
        user = self._only_user(node)
        return node.op == _SQUARE and user is not None and _is_average(user)

    def _only_user(self, node: Node) -> Node | None:
        return self.graph.users[node][0] if self.graph.is_private(node) else None

    def _max_pool(self, node: Node, x: View) -> None:
        axis, window = _pooling(node, x)
        need(not any(window.pads), "hls4ml's streaming maximum takes no padding")
        need(window.taps * x.layer.channels <= _MOST_REGISTERS, "its window is too large")
        steps = window.output(x.layer.steps)
        layer = self._after(node, x.layer, steps, MaxPool.at, window=window)
        self.views[node] = over_time(layer, x.channels.take([0], axis), axis)

    def _mix(self, node: Node, x: Layer, window: Window, matrix: Array, biases: Array) -> Layer:
        """`matrix` is taps x channels x outputs."""
        need(np.isfinite(matrix).all() and np.isfinite(biases).all(), "a weight is not finite")
        source, window = self._padded(x, *window.pads), _unpadded(window)
        size = window.output(source.steps), len(biases)
        parts = {"window": window, "weights": in_groups(matrix), "biases": biases.astype(float)}
        return self._add(node, (source,), size, Mix.of, **parts)

    def _scale(self, node: Node, x: View) -> None:
        parts, tables = affine_of(node), np.zeros((2, x.layer.channels))
        assert parts is not None
        for table, values in zip(tables, parts, strict=True):
            table[x.channels] = values
            need((table[x.channels] == values).all(), "its constant changes with time")
        layer = self._mix(node, x.layer, Window(), np.diag(tables[0])[None], tables[1])
        self.views[node] = View(layer, x.places)

    def _linear(self, node: Node, x: View) -> None:
        weight, biases = node.constants[0].array, biases_of(node)
        steps, channels = (part.reshape(-1, weight.shape[1]) for part in (x.steps, x.channels))
        window, taps = Window(x.layer.steps), steps[0]
        if len(steps) > 1:
            each_step = np.array_equal(steps, np.indices((x.layer.steps, len(taps)))[0])
            need(each_step and (channels == channels[0]).all(), "it mixes time, row by row")
            window = Window()
        matrix = np.zeros((window.taps, x.layer.channels, len(weight)))
        np.add.at(matrix, (taps, channels[0]), weight.T)
        layer = self._mix(node, x.layer, window, matrix, biases)
        self.views[node] = View(layer, np.arange(node.size).reshape(node.shape))

    def _conv(self, node: Node, x: View) -> None:
        op, rows = node.op, x.places.shape[1]
        assert isinstance(op, Conv)
        grid, kernels = np.indices(x.places.shape), ungrouped(node.constants[0].array, op.groups)
        folded = rows > 1 and np.array_equal(x.steps, grid[2] * rows + grid[1])
        if folded and x.layer.steps == x.places[0].size:
            need((x.channels == x.channels[:, :1, :1]).all(), "its filters change places")
            window, matrix, biases = row_by_row(op, rows), one_row(kernels, x), biases_of(node)
        else:
            require_time(x, 2)
            need(node.shape[0] * node.shape[1] <= STREAM_BITS, "it has too many values at a time")
            window, biases = op.time, np.tile(biases_of(node), node.shape[1])
            matrix = all_rows(op, kernels, x, node.shape[1])
        layer = self._mix(node, x.layer, window, matrix, biases)
        places = np.arange(node.size).reshape(node.shape[::-1]).T
        self.views[node] = View(layer, places)


def _unpadded(window: Window) -> Window:
    return replace(window, ahead=0, behind=0)


def _pooling(node: Node, x: View) -> tuple[int, Window]:
    """The axis and the window of a pool or a reduction."""
    op = node.op
    if isinstance(op, Reduce):
        axis, window = op.axis, Window(node.source.shape[op.axis])
    else:
        assert isinstance(op, Pool)
        need(op.rows.is_identity and op.time.dilation == 1, "it pools rows, or with gaps")
        axis, window = 2, op.time
    require_time(x, axis)
    return axis, window


def _is_average(node: Node) -> bool:
    op = node.op
    pools = isinstance(op, Pool) and op.average
    return pools or (isinstance(op, Reduce) and op.kind in ("Mean", "Sum"))
