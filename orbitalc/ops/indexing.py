"""Operators that select, join or extend tensors along one axis."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from orbitalc.graph import Constant, Node, Shape, Value
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import index_over, loop
from orbitalc.loops.tensors import Formula, replaced
from orbitalc.ops.arithmetic import Binary, one_trial_of
from orbitalc.ops.base import Axes, AxisOp, Kept, Op, check_axis, require
from orbitalc.ops.bounds import Bounds, copying
from orbitalc.ops.filters import FilterTrace, Labels, relabelled
from orbitalc.ops.layout import merged, rearrange, reshape
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.reduce import reduce
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term

_MOST_PATCHES, _LONG_REPEAT = 4096, 16


@dataclass(frozen=True)
class Slice(AxisOp):
    start: int
    stop: int
    step: int = 1

    def infer(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        require(0 <= self.start < self.stop <= shape[self.axis], "it selects nothing")
        return replaced(shape, self.axis, len(range(self.start, self.stop, self.step)))

    def write(self, node: Node, out: OnnxWriter) -> str:
        bounds = [self.start], [self.stop], [self.axis + 1], [self.step]
        return out.add("Slice", node.source, *bounds)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        leading = (slice(None),) * (self.axis + 1)
        return inputs[0][(*leading, slice(self.start, self.stop, self.step))]

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        return loops.view(node.source).sliced(
            self.axis, self.start, node.shape[self.axis], self.step
        )

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow.then(placed, self.axis, self.start, self.step, inputs[0].shape[self.axis])]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        return copying(result)

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        labels = filters[node.source]
        if self.step > 1:
            filters.freeze(node, labels[self.axis], why="steps over them")
        return relabelled(labels, self.axis, labels[self.axis][self.start : self.stop : self.step])

    def resized(self, node: Node, inputs: Sequence[Kept], output: Kept) -> Op:
        kept = inputs[0][self.axis]
        return replace(self, start=int(kept[: self.start].sum()), stop=int(kept[: self.stop].sum()))


@dataclass(frozen=True)
class Gather(AxisOp):
    """Any fixed selection that is not a forward slice."""

    indices: tuple[int, ...]

    def infer(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        require(all(0 <= i < shape[self.axis] for i in self.indices), "an index is out of range")
        return replaced(shape, self.axis, len(self.indices))

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add("Gather", node.source, list(self.indices), axis=self.axis + 1)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        return inputs[0][(*(slice(None),) * (self.axis + 1), list(self.indices))]

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        source = loops.view(node.source)
        result = loops.allocate(node.shape, source.inner)
        index = list(index_over(node.shape))
        for patch in _patches(self.indices):
            row, column = loop(patch.rows), loop(patch.length)
            index[self.axis] = row * patch.row_step + column * patch.step + patch.first
            value = source.at(*index)
            index[self.axis] = row * patch.length + column + patch.position
            loops.store(Formula(node.shape, tuple(index), value, source.inner), result)
        return result

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow.then(_scatter_add, self.axis, self.indices, inputs[0].shape[self.axis])]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        return copying(result)

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        labels = filters[node.source]
        return relabelled(labels, self.axis, labels[self.axis][list(self.indices)])

    def resized(self, node: Node, inputs: Sequence[Kept], output: Kept) -> Op:
        moved = np.cumsum(inputs[0][self.axis]) - 1
        return replace(self, indices=tuple(moved[list(self.indices)][output[self.axis]].tolist()))


@dataclass(frozen=True)
class Concat(AxisOp):
    def infer(self, *shapes: Shape) -> Shape:
        agree = len({replaced(shape, self.axis, 0) for shape in shapes}) == 1
        require(agree, f"shapes {shapes} differ along other axes")
        return replaced(shapes[0], self.axis, sum(shape[self.axis] for shape in shapes))

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add("Concat", *map(out.batched, node.inputs), axis=self.axis + 1)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        import torch

        batch = inputs[node.inputs.index(node.source)].size(0)
        parts = [
            x if isinstance(value, Node) else x.expand(batch, *value.shape)
            for x, value in zip(inputs, node.inputs, strict=True)
        ]
        return torch.cat(parts, self.axis + 1)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        parts = [loops.formula(value) for value in node.inputs]
        starts = [0, *itertools.accumulate(part.shape[self.axis] for part in parts)][:-1]
        ends = [
            replaced(part.reach, self.axis, start + part.reach[self.axis])
            for part, start in zip(parts, starts, strict=True)
        ]
        inner = loops.tensor(max(node.sources, key=lambda source: source.size)).inner
        result = loops.allocate(tuple(map(max, zip(*ends, strict=True))), inner)
        # In this order, each part overwrites the overhang of the one before.
        for part, start in zip(parts, starts, strict=True):
            loops.store(part, result.sliced(self.axis, start, part.shape[self.axis]))
        return replace(result, shape=node.shape)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        bounds = itertools.pairwise([0, *itertools.accumulate(x.shape[self.axis] for x in inputs)])
        return [flow.then(take, self.axis, range(*bound)) for bound in bounds]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        return copying(result)

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        parts = [
            filters[x][self.axis] if isinstance(x, Node) else np.zeros(x.shape[self.axis], int)
            for x in node.inputs
        ]
        return relabelled(filters.align(node, self.axis), self.axis, np.concatenate(parts))


@dataclass(frozen=True)
class Pad(AxisOp):
    ahead: int
    behind: int
    fill: float = 0.0

    def infer(self, *shapes: Shape) -> Shape:
        return replaced(shapes[0], self.axis, self.ahead + shapes[0][self.axis] + self.behind)

    def before(self, axes: Axes, rank: int) -> Op | None:
        # Padding belongs next to its consumer, which may absorb it.
        return None

    def _margins(self, node: Node) -> list[tuple[int, int]]:
        margin = self.ahead, self.behind
        return [margin if axis == self.axis else (0, 0) for axis in range(len(node.shape))]

    def write(self, node: Node, out: OnnxWriter) -> str:
        ahead, behind = zip(*self._margins(node), strict=True)
        return out.add("Pad", node.source, [0, *ahead, 0, *behind], self.fill)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        from torch.nn.functional import pad

        sizes = [size for margin in self._margins(node)[::-1] for size in margin]
        return pad(inputs[0], sizes, value=self.fill)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        return loops.padded(loops.tensor(node.source), self._margins(node), self.fill)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow.then(pad, self.axis, -self.ahead, -self.behind)]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        return copying(inputs[0].then(replace(self, fill=0.0)))

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        labels = filters[node.source]
        return relabelled(labels, self.axis, np.pad(labels[self.axis], (self.ahead, self.behind)))


@dataclass
class _Patch:
    """Evenly spaced rows of evenly spaced indices, which one loop nest can copy."""

    position: int
    first: int
    step: int
    length: int
    row_step: int = 0
    rows: int = 1


def _patches(indices: Sequence[int]) -> list[_Patch]:
    patches: list[_Patch] = []
    start = 0
    while start < len(indices):
        stop, step = start + 1, indices[min(start + 1, len(indices) - 1)] - indices[start]
        while stop < len(indices) and indices[stop] - indices[stop - 1] == step:
            stop += 1
        run = _Patch(start, indices[start], step if stop > start + 1 else 1, stop - start)
        last, start = patches[-1] if patches else None, stop
        if last and (last.step, last.length) == (run.step, run.length):
            if last.rows == 1:
                last.row_step = run.first - last.first
            if run.first == last.first + last.rows * last.row_step:
                last.rows += 1
                continue
        patches.append(run)
    return patches


def take(x: Node, axis: int, indices: Sequence[int], name: str = "") -> Node:
    """Selects positions along an axis, in the simplest form that does it."""
    require(len(indices), "it selects nothing")
    require(not isinstance(indices[0], float), "its indices must be integers")
    if indices == range(x.shape[axis]):
        return x
    patch, *others = _patches(indices)
    require(len(others) < _MOST_PATCHES, f"it gathers over {_MOST_PATCHES} irregular pieces")
    if others or patch.rows > 1 or patch.step < 1:
        return Gather(axis, tuple(indices))(x, name=name)
    if (patch.first, patch.step, patch.length) == (0, 1, x.shape[axis]):
        return x
    return Slice(axis, indices[0], indices[-1] + 1, patch.step)(x, name=name)


def pad(x: Node, axis: int, ahead: int, behind: int, fill: float = 0.0, name: str = "") -> Node:
    """Pads an axis. A negative amount crops it."""
    x = take(x, axis, range(max(-ahead, 0), x.shape[axis] - max(-behind, 0)), name)
    ahead, behind = max(ahead, 0), max(behind, 0)
    return Pad(axis, ahead, behind, fill)(x, name=name) if ahead or behind else x


def placed(x: Node, axis: int, start: int, step: int, size: int) -> Node:
    """`size` positions that hold x at `start`, `start + step` and so on, and zeros elsewhere."""
    if step > 1:
        axes = [*range(axis + 1), None, *range(axis + 1, len(x.shape))]
        x = merged(pad(rearrange(x, axes), axis + 1, 0, step - 1), axis)
    return pad(x, axis, start, size - start - x.shape[axis])


def _scatter_add(x: Node, axis: int, indices: Sequence[int], size: int) -> Node:
    """Adds position i of x into position `indices[i]`, as one gather for each time one recurs."""
    parts, readers, start = [x], [list[int]() for _ in range(size)], 0
    for index, repeats in itertools.groupby(indices):
        run = range(start, start := start + len(list(repeats)))
        if len(run) >= _LONG_REPEAT:
            readers[index].append(len(indices) + len(parts) - 1)
            parts.append(reduce("Sum", take(x, axis, run), [axis]))
        else:
            readers[index] += run
    x = pad(Concat(axis)(*parts) if len(parts) > 1 else x, axis, 0, 1)
    layers = itertools.zip_longest(*readers, fillvalue=x.shape[axis] - 1)
    return functools.reduce(Binary("Add"), (take(x, axis, layer) for layer in layers))


@reads("Slice")
def _read_slice(node: OnnxNode) -> Value:
    x, starts, ends = node.x, node.setting("starts", 1), node.setting("ends", 2)
    axes = node.setting("axes", 3, range(len(starts)))
    steps = node.setting("steps", 4, [1] * len(starts))
    for axis, start, end, step in zip(map(node.axis, axes), starts, ends, steps, strict=True):
        # Unlike Python, ONNX starts a backward slice at element 0 when the start is far below it.
        start = max(start, -x.shape[axis])
        if not (chosen := range(x.shape[axis])[start:end:step]):
            return Constant(np.zeros(replaced(x.shape, axis, 0), np.float32))  # Concat drops it
        x = take(x, axis, chosen, node.name)
    return x


@reads("Split")
def _read_split(node: OnnxNode) -> list[Node]:
    axis = node.axis(node.get("axis", 0))
    size = node.x.shape[axis]
    sizes = node.setting("split", 1) or [-(-size // node.output_count)] * node.output_count
    if node.exported_batch and sum(sizes) == size * node.exported_batch:
        sizes = [part // node.exported_batch for part in sizes]
    fits = min(sizes) >= 0 and (sum(sizes) == size or not node.setting("split", 1))
    require(fits, f"its parts {sizes} do not add up to {size}")
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [take(node.x, axis, range(size)[start:stop], node.name) for start, stop in bounds]


@reads("Gather")
def _read_gather(node: OnnxNode) -> Node:
    x, axis = node.x, node.axis(node.get("axis", 0))
    indices = np.asarray(node.setting("indices", 1))
    indices = np.where(indices < 0, indices + x.shape[axis], indices)
    taken = take(x, axis, indices.ravel().tolist(), node.name)
    return reshape(taken, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@reads("Concat")
def _read_concat(node: OnnxNode) -> Node:
    axis = node.axis(node.get("axis"), len(node.value(0).shape))
    parts = [one_trial_of(part, node) if axis else part for part in node.values if part.shape[axis]]

    def strip_zeros(end: int) -> int:
        size = 0
        while _is_zero(parts[end]):
            size += parts.pop(end).shape[axis]
        return size

    require(any(isinstance(part, Node) for part in parts), "it joins nothing from the trial")
    Concat(axis).infer(*(part.shape for part in parts))
    ahead, behind = strip_zeros(0), strip_zeros(-1)
    joined = Concat(axis)(*parts, name=node.name)
    return pad(joined if len(parts) > 1 else joined.source, axis, ahead, behind, name=node.name)


def _is_zero(value: Value) -> bool:
    return isinstance(value, Constant) and not value.array.any()


@reads("Pad")
def _read_pad(node: OnnxNode) -> Node:
    x, pads, mode = node.x, node.setting("pads", 1), node.get("mode", "constant")
    require(mode in ("constant", "edge", "reflect", "wrap"), f"mode {mode!r} is not supported")
    axes = [node.axis(axis) for axis in node.setting("axes", 3, range(len(x.shape)))]
    for axis, ahead, behind in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if mode == "constant":
            x = pad(x, axis, ahead, behind, node.scalar("value", 2, 0.0), node.name)
        else:
            x = pad(x, axis, min(ahead, 0), min(behind, 0))
            check_axis(x.shape[axis] + max(ahead, 0) + max(behind, 0))
            indices = np.pad(np.arange(x.shape[axis]), (max(ahead, 0), max(behind, 0)), mode)
            x = take(x, axis, indices.tolist(), node.name)
    return x


@reads("Tile")
def _read_tile(node: OnnxNode) -> Node:
    x = node.x
    for axis, repeats in enumerate(node.setting("repeats", 1)):
        check_axis(x.shape[axis] * repeats)
        x = take(x, axis, list(range(x.shape[axis])) * repeats, node.name)
    return x
