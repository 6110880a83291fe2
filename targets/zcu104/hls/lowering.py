"""Finds the streaming layers that compute a graph, or the nodes that none can.

Time flows along the stream, and everything else lies in its channels. Each tensor is tracked as
the places in a stream that hold its elements, so a transposition or a selection costs no hardware.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from orbitalc.analysis.logits import Head
from orbitalc.equivalence import graph_model
from orbitalc.errors import ModelError
from orbitalc.graph import FLOAT32, Array, Graph, Node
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
    placeholder,
)
from orbitalc.ops import Pad as PadOp
from orbitalc.targets.zcu104.hls.stages import (
    Add,
    Curve,
    Input,
    MaxPool,
    Mix,
    Pad,
    Relu,
    Slot,
    Stage,
)

# Vitis stops at a wider stream (HLS 214-256).
STREAM_BITS = 4096
USUAL_BITS = 16
# hls4ml holds a window in registers, and this is its limit for an array of them.
_MOST_REGISTERS = 4096
# hls4ml copies a stream seven times at most, and one copy is watched.
_MOST_COPIES = 6
_LISTED_PROBLEMS = 8
_SQUARE, _HUGE = Unary("Pow", (2.0,)), 1e30


@dataclass(frozen=True, eq=False)
class Layer:
    """A stage whose formats are not chosen yet. `node` has the same range of values."""

    node: Node
    sources: tuple[Layer, ...]
    steps: int
    channels: int
    make: Callable[..., Stage]
    parts: dict[str, Any] = field(default_factory=dict)

    def stage(self, sources: tuple[Stage, ...], bits: int, peak: float) -> Stage:
        slot = Slot(self.node.name, sources, min(bits, STREAM_BITS // self.channels), peak)
        return self.make(slot, **self.parts)


@dataclass(frozen=True, eq=False)
class View:
    """For each element of a tensor, its step times the layer's channels, plus its channel."""

    layer: Layer
    places: Array

    @property
    def steps(self) -> Array:
        return self.places // self.layer.channels

    @property
    def channels(self) -> Array:
        return self.places % self.layer.channels


@dataclass(frozen=True, eq=False)
class Plan:
    """The last layer gives the graph's logits."""

    graph: Graph
    axes: tuple[int, ...]
    layers: tuple[Layer, ...]
    views: dict[Node, View]


class _Unmappable(Exception):
    """Says why."""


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


def _need(condition: object, problem: str) -> None:
    if not condition:
        raise _Unmappable(problem)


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
        except _Unmappable as problem:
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
        except _Unmappable as problem:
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
        if _is_pointwise(node) or _is_average(node):
            return self._curve
        if isinstance(op, Binary):
            if node.constants and _affine(node) is not None:
                return self._scale
            _need(op.kind == "Add" and not node.constants, "only Add can join two tensors")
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
        _need(type(op) in builders, "there is no such layer")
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
        _need(size[1] <= most, f"it has {size[1]} values at a time, and a stream holds {most}")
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
        _need(op.fill == 0, "it pads with something other than zeros")
        _require_time(x, op.axis)
        layer = self._padded(x.layer, op.ahead, op.behind)
        self.views[node] = _over_time(layer, x.channels.take([0], op.axis), op.axis)

    def _relu(self, node: Node, x: View) -> None:
        self.views[node] = View(self._after(node, x.layer, x.layer.steps, Relu.at), x.places)

    def _sum(self, node: Node, x: View) -> None:
        y = self.views[node.sources[1]]
        sizes = {(view.layer.steps, view.layer.channels) for view in (x, y)}
        same = len(sizes) == 1 and np.array_equal(x.places, y.places)
        _need(same, "its two tensors do not arrive in the same order")
        self.views[node] = View(self._add(node, (x.layer, y.layer), sizes.pop(), Add.of), x.places)

    def _curve(self, node: Node, x: View) -> None:
        """Takes in as much of square, average, function as follows."""
        window, axis, squares = Window(), None, self._starts_power(node)
        run = [node, *self.graph.users[node]] if squares else [node]
        pool = run[-1] if _is_average(run[-1]) else None
        while (user := self._only_user(run[-1])) and _is_pointwise(user):
            if self._starts_power(user):
                break
            run.append(user)
        if pool:
            axis, window = _pooling(pool, x)
        sums = pool is not None and isinstance(pool.op, Reduce) and pool.op.kind == "Sum"
        function = partial(_evaluate, run[run.index(pool) + 1 :] if pool else run, sums, window)
        source, window = self._padded(x.layer, *window.pads), _unpadded(window)
        parts = {"window": window, "squares": squares, "function": function}
        layer = self._after(run[-1], source, window.output(source.steps), Curve.of, **parts)
        self.absorbed.update(run)
        self.views[run[-1]] = View(layer, x.places)
        if axis is not None:
            self.views[run[-1]] = _over_time(layer, x.channels.take([0], axis), axis)

    def _starts_power(self, node: Node) -> bool:
        user = self._only_user(node)
        return node.op == _SQUARE and user is not None and _is_average(user)

    def _only_user(self, node: Node) -> Node | None:
        return self.graph.users[node][0] if self.graph.is_private(node) else None

    def _max_pool(self, node: Node, x: View) -> None:
        axis, window = _pooling(node, x)
        _need(not any(window.pads), "hls4ml's streaming maximum takes no padding")
        _need(window.taps * x.layer.channels <= _MOST_REGISTERS, "its window is too large")
        steps = window.output(x.layer.steps)
        layer = self._after(node, x.layer, steps, MaxPool.at, window=window)
        self.views[node] = _over_time(layer, x.channels.take([0], axis), axis)

    def _mix(self, node: Node, x: Layer, window: Window, matrix: Array, biases: Array) -> Layer:
        """`matrix` is taps x channels x outputs."""
        _need(np.isfinite(matrix).all() and np.isfinite(biases).all(), "a weight is not finite")
        source, window = self._padded(x, *window.pads), _unpadded(window)
        size = window.output(source.steps), len(biases)
        parts = {"window": window, "weights": _in_groups(matrix), "biases": biases.astype(float)}
        return self._add(node, (source,), size, Mix.of, **parts)

    def _scale(self, node: Node, x: View) -> None:
        parts, tables = _affine(node), np.zeros((2, x.layer.channels))
        assert parts is not None
        for table, values in zip(tables, parts, strict=True):
            table[x.channels] = values
            _need((table[x.channels] == values).all(), "its constant changes with time")
        layer = self._mix(node, x.layer, Window(), np.diag(tables[0])[None], tables[1])
        self.views[node] = View(layer, x.places)

    def _linear(self, node: Node, x: View) -> None:
        weight, biases = node.constants[0].array, _biases(node)
        steps, channels = (part.reshape(-1, weight.shape[1]) for part in (x.steps, x.channels))
        window, taps = Window(x.layer.steps), steps[0]
        if len(steps) > 1:
            each_step = np.array_equal(steps, np.indices((x.layer.steps, len(taps)))[0])
            _need(each_step and (channels == channels[0]).all(), "it mixes time, row by row")
            window = Window()
        matrix = np.zeros((window.taps, x.layer.channels, len(weight)))
        np.add.at(matrix, (taps, channels[0]), weight.T)
        layer = self._mix(node, x.layer, window, matrix, biases)
        self.views[node] = View(layer, np.arange(node.size).reshape(node.shape))

    def _conv(self, node: Node, x: View) -> None:
        op, rows = node.op, x.places.shape[1]
        assert isinstance(op, Conv)
        grid, kernels = np.indices(x.places.shape), _ungrouped(node.constants[0].array, op.groups)
        folded = rows > 1 and np.array_equal(x.steps, grid[2] * rows + grid[1])
        if folded and x.layer.steps == x.places[0].size:
            _need((x.channels == x.channels[:, :1, :1]).all(), "its filters change places")
            window, matrix, biases = _row_by_row(op, rows), _one_row(kernels, x), _biases(node)
        else:
            _require_time(x, 2)
            _need(node.shape[0] * node.shape[1] <= STREAM_BITS, "it has too many values at a time")
            window, biases = op.time, np.tile(_biases(node), node.shape[1])
            matrix = _all_rows(op, kernels, x, node.shape[1])
        layer = self._mix(node, x.layer, window, matrix, biases)
        places = np.arange(node.size).reshape(node.shape[::-1]).T
        self.views[node] = View(layer, places)


def _biases(node: Node) -> Array:
    weight, *bias = node.constants
    return bias[0].array if bias else np.zeros(weight.shape[0])


def _ungrouped(weight: Array, groups: int) -> Array:
    """As rows x taps x inputs x filters, with zeros between groups."""
    (filters, depth, *window), made = weight.shape, len(weight) // groups
    kernels = np.zeros((*window, depth * groups, filters))
    for group in range(groups):
        inputs, outputs = (slice(group * n, (group + 1) * n) for n in (depth, made))
        kernels[..., inputs, outputs] = weight[outputs].transpose(2, 3, 1, 0)
    return kernels


def _all_rows(op: Conv, kernels: Array, x: View, rows: int) -> Array:
    """The matrix for a stream that holds every row in each step. The result goes row by row."""
    matrix = np.zeros((op.time.taps, x.layer.channels, rows, kernels.shape[-1]))
    for row, tap in np.ndindex(rows, op.rows.taps):
        source = row * op.rows.stride + tap * op.rows.dilation - op.rows.ahead
        if 0 <= source < x.places.shape[1]:
            matrix[:, :, row] += _on_channels(kernels[tap], x, source)
    return matrix.reshape(*matrix.shape[:2], -1)


def _row_by_row(op: Conv, rows: int) -> Window:
    """The window for a stream that takes a step for each row, as a wide tensor must."""
    time = op.time
    pads = time.ahead * rows, time.behind * rows
    if op.rows.is_identity and time.stride == 1:
        return Window(time.taps, 1, time.dilation * rows, *pads)
    _need(op.rows.covers(rows) and time.dilation == 1, "it slides over too many rows")
    return Window(time.taps * rows, time.stride * rows, 1, *pads)


def _one_row(kernels: Array, x: View) -> Array:
    """The matrix for that window."""
    in_order = kernels.swapaxes(0, 1).reshape(-1, *kernels.shape[2:])
    return _on_channels(in_order, x, 0)


def _on_channels(kernels: Array, x: View, row: int) -> Array:
    """Taps x inputs x filters, with the inputs moved to the channels that hold this row."""
    matrix = np.zeros((x.layer.channels, len(kernels), kernels.shape[-1]))
    np.add.at(matrix, x.channels[:, row, 0], kernels.swapaxes(0, 1))
    return matrix.swapaxes(0, 1)


def _in_groups(matrix: Array) -> Array:
    """Taps x inputs x outputs as the blocks on its diagonal, as many as can be."""
    taps, inputs, outputs = matrix.shape
    used, common = np.count_nonzero(matrix, 0), math.gcd(inputs, outputs)
    for groups in (count for count in range(common, 0, -1) if not common % count):
        each, shape = np.arange(groups), (groups, inputs // groups, groups, outputs // groups)
        if used.reshape(shape)[each, :, each].sum() == used.sum():
            break
    return matrix.reshape(taps, *shape)[:, each, :, each].swapaxes(0, 1)


def _unpadded(window: Window) -> Window:
    return replace(window, ahead=0, behind=0)


def _require_time(x: View, axis: int) -> None:
    places = np.moveaxis(x.places, axis, -1)
    starts, later = places[..., :1], np.arange(places.shape[-1]) * x.layer.channels
    whole = len(later) == x.layer.steps and starts.max() < x.layer.channels
    _need(whole and (places == starts + later).all(), "it does not work along time")


def _over_time(layer: Layer, channels: Array, axis: int) -> View:
    steps = np.arange(layer.steps).reshape(-1, *[1] * (channels.ndim - axis - 1))
    return View(layer, steps * layer.channels + channels)


def _pooling(node: Node, x: View) -> tuple[int, Window]:
    """The axis and the window of a pool or a reduction."""
    op = node.op
    if isinstance(op, Reduce):
        axis, window = op.axis, Window(node.source.shape[op.axis])
    else:
        assert isinstance(op, Pool)
        _need(op.rows.is_identity and op.time.dilation == 1, "it pools rows, or with gaps")
        axis, window = 2, op.time
    _require_time(x, axis)
    return axis, window


def _is_average(node: Node) -> bool:
    op = node.op
    pools = isinstance(op, Pool) and op.average
    return pools or (isinstance(op, Reduce) and op.kind in ("Mean", "Sum"))


def _is_pointwise(node: Node) -> bool:
    """Whether it applies one function to every element."""
    if isinstance(node.op, Binary):
        return len(node.constants) == 1 and node.constants[0].array.size == 1
    return isinstance(node.op, Unary)


def _affine(node: Node) -> tuple[Array, Array] | None:
    """The factor and the offset that it gives each element, if that is what it does."""
    op, arrays = node.op, [constant.array.astype(float) for constant in node.constants]
    if isinstance(op, BatchNorm):
        scale, shift, mean, variance = (x.reshape(-1, *[1] * len(node.shape[1:])) for x in arrays)
        factor = scale / np.sqrt(variance + op.epsilon)
        return factor, shift - mean * factor
    assert isinstance(op, Binary)
    (value,), is_first, one = arrays, node.inputs[0] is node.source, np.ones(1)
    if node.shape != node.source.shape or (op.kind == "Div" and not (is_first and value.all())):
        return None
    return {
        "Add": lambda: (one, value),
        "Sub": lambda: (one, -value) if is_first else (-one, value),
        "Mul": lambda: (value, 0 * one),
        "Div": lambda: (1 / value, 0 * one),
    }.get(op.kind, lambda: None)()


def _evaluate(run: Sequence[Node], sums: bool, window: Window, means: Array) -> Array:
    """A run of pointwise nodes at these values. It gives no infinity, and 0 where undefined."""
    values = means * window.taps if sums else means
    if not run:
        return values
    x = y = placeholder(*[1] * len(run[0].shape))
    for node in run:
        y = node.on(*(y if isinstance(value, Node) else value for value in node.inputs))
    (results,) = graph_model(Graph.between(x, y))(values.reshape(-1, *x.shape).astype(FLOAT32))
    return np.nan_to_num(results.astype(float), posinf=_HUGE, neginf=-_HUGE).reshape(means.shape)
