"""Operators that keep every element and change how it is addressed."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from orbitalc.graph import Array, Constant, Node, Shape, Value
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.tensors import Formula
from orbitalc.ops.base import Axes, Kept, Op, broadcast_shape, require
from orbitalc.ops.bounds import Bounds, copying
from orbitalc.ops.filters import FilterTrace, Labels, spread
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term

V = TypeVar("V", bound=Value)

# An axis this long, split off in front of others, is taken for attention heads.
_FEWEST_HEADS = 4


@dataclass(frozen=True)
class Rearrange(Op):
    """Transpose, squeeze and unsqueeze in one: output axis i is input axis `axes[i]`, or new."""

    axes: Axes

    @property
    def permutes(self) -> bool:
        used = [axis for axis in self.axes if axis is not None]
        return used != sorted(used)

    def order(self, rank: int) -> list[int]:
        """A full permutation of the input's axes, with the dropped ones left in place."""
        used = iter(axis for axis in self.axes if axis is not None)
        return [next(used) if axis in self.axes else axis for axis in range(rank)]

    def inverse(self, rank: int) -> Axes:
        return tuple(self.axes.index(axis) if axis in self.axes else None for axis in range(rank))

    def apply(self, array: Array) -> Array:
        return array.transpose(self.order(array.ndim)).reshape(self.infer(array.shape))

    def infer(self, *shapes: Shape) -> Shape:
        (shape,) = shapes
        result = tuple(1 if axis is None else shape[axis] for axis in self.axes)
        used = [axis for axis in self.axes if axis is not None]
        fits = len(set(used)) == len(used) and math.prod(result) == math.prod(shape)
        require(fits, f"axes {self.axes} do not rearrange shape {shape}")
        return result

    def write(self, node: Node, out: OnnxWriter) -> str:
        result, shape = out.results[node.source], node.source.shape
        if self.permutes:
            order = self.order(len(shape))
            result = out.add("Transpose", result, perm=[0, *(axis + 1 for axis in order)])
            shape = tuple(shape[axis] for axis in order)
        return result if shape == node.shape else out.add("Reshape", result, [-1, *node.shape])

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        (x,) = inputs
        if self.permutes:
            x = x.permute(0, *(axis + 1 for axis in self.order(len(node.source.shape))))
        return x.reshape(-1, *node.shape)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        tensor = loops.tensor(node.source)
        if isinstance(tensor, Formula) and tensor.reach != tensor.shape:
            dropped = [axis for axis in range(len(tensor.shape)) if axis not in self.axes]
            if any(tensor.reach[axis] > 1 for axis in dropped):
                tensor = loops.view(node.source)
        return tensor.rearranged(self.axes)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow.rearranged(self.inverse(len(inputs[0].shape)))]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        return copying(result)

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        labels = filters[node.source]
        return tuple(np.zeros(1, int) if axis is None else labels[axis] for axis in self.axes)


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def infer(self, *shapes: Shape) -> Shape:
        fits = math.prod(shapes[0]) == math.prod(self.shape)
        require(fits, f"shape {shapes[0]} cannot become {self.shape}")
        return self.shape

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add("Reshape", node.source, [-1, *self.shape])

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        return inputs[0].reshape(-1, *self.shape)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        return loops.reshaped(node.source, self.shape)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow.reshaped(*inputs[0].shape)]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        return copying(result)

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        before, labels = node.source.shape, list(filters.unlabelled(self.shape))
        for old, new in _matching_axes(before, self.shape):
            grids = [
                own.reshape([-1 if other == axis else 1 for other in old])
                for axis in old
                if (own := filters[node.source][axis]).any()
            ]
            if not grids:
                continue
            sizes = [self.shape[axis] for axis in new]
            grid = functools.reduce(functools.partial(filters.pair, node), grids)
            grid = np.broadcast_to(grid, [before[axis] for axis in old]).reshape(sizes)
            # Only whole slices can be cut, so one new axis takes the labels and the rest are tied.
            tables = [np.moveaxis(grid, at, -1).reshape(-1, n) for at, n in enumerate(sizes)]
            choices = [at for at, table in enumerate(tables) if (table == table[0]).all()]
            choices += [at for at, size in enumerate(sizes) if size >= _FEWEST_HEADS]
            choice = choices[0] if choices else int(np.argmax(sizes))
            labels[new[choice]] = filters.tie(node, tables[choice])
        return tuple(labels)

    def resized(self, node: Node, inputs: Sequence[Kept], output: Kept) -> Op:
        return Reshape(kept_shape(output))


@dataclass(frozen=True)
class Expand(Op):
    """Repeats axes of size 1."""

    shape: Shape

    def infer(self, *shapes: Shape) -> Shape:
        return broadcast_shape(shapes[0], self.shape)

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add("Expand", node.source, [1, *node.shape])

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        return inputs[0].expand(-1, *node.shape)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        return loops.view(node.source).broadcast(node.shape)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow.summed_to(inputs[0].shape)]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        return copying(result)

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        return spread(filters[node.source], node.shape)

    def resized(self, node: Node, inputs: Sequence[Kept], output: Kept) -> Op:
        return Expand(kept_shape(output))


def kept_shape(kept: Kept) -> Shape:
    return tuple(int(mask.sum()) for mask in kept)


def _matching_axes(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements before and after a reshape."""
    left = [axis for axis, size in enumerate(old) if size > 1]
    right = [axis for axis, size in enumerate(new) if size > 1]
    while left:
        runs = [left.pop(0)], [right.pop(0)]
        while gap := math.prod(old[a] for a in runs[0]) - math.prod(new[a] for a in runs[1]):
            runs[gap > 0].append((right if gap > 0 else left).pop(0))
        yield runs


def rearrange(value: V, axes: Sequence[int | None]) -> V:
    """Rearranges a node or a constant, merging with a rearrangement just before it."""
    op = Rearrange(tuple(axes))
    shape = op.infer(value.shape)
    result: Any
    if isinstance(value, Constant):
        result = value.holding(op.apply(value.array))
    elif isinstance(value, Node):
        source: Node = value
        if isinstance(value.op, Rearrange):
            source, axes = value.source, [None if a is None else value.op.axes[a] for a in axes]
        op = Rearrange(tuple(a if size > 1 else None for a, size in zip(axes, shape, strict=True)))
        result = source if shape == source.shape and not op.permutes else op(source)
    return result


def reshape(x: Node, shape: Sequence[int]) -> Node:
    """Reshapes a node, in the simplest form that does it."""
    shape = tuple(shape)
    Reshape(shape).infer(x.shape)
    long = [axis for axis, size in enumerate(x.shape) if size > 1]
    if [x.shape[axis] for axis in long] == [size for size in shape if size > 1]:
        return rearrange(x, [long.pop(0) if size > 1 else None for size in shape])
    if isinstance(x.op, Reshape) or (isinstance(x.op, Rearrange) and not x.op.permutes):
        return reshape(x.source, shape)
    return Reshape(shape)(x)


def merged(x: Node, axis: int) -> Node:
    """Joins an axis and the one after it."""
    shape = x.shape
    return reshape(x, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))


def with_rank(value: V, rank: int) -> V:
    """Adds leading axes, as broadcasting does."""
    own = len(value.shape)
    return value if own == rank else rearrange(value, [*[None] * (rank - own), *range(own)])


def swap_last(value: V) -> V:
    rank = len(value.shape)
    return rearrange(value, [*range(rank - 2), rank - 1, rank - 2])


@reads("Transpose")
def _read_transpose(node: OnnxNode) -> Node:
    order = node.get("perm", range(len(node.x.shape))[::-1])
    return rearrange(node.x, [node.axis(axis) for axis in order])


@reads("Reshape")
def _read_reshape(node: OnnxNode) -> Node:
    x, shape = node.x, list(node.setting("shape", 1))
    if not node.get("allowzero", 0):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    shape = _for_one_trial(shape, node)
    if -1 in shape:
        shape[shape.index(-1)] = x.size // max(-math.prod(shape), 1)
    return reshape(x, shape)


def _for_one_trial(shape: list[int], node: OnnxNode) -> list[int]:
    """Takes a fixed batch size out of a target shape that has it built in."""
    batch = node.exported_batch or 1
    if batch == 1 or math.prod(shape) == node.x.size:
        return shape
    plain = node.x.shape[:1] == (1,) and shape[0] in (batch, -1)
    axis = 0 if plain else node.batch_axis()
    require(axis is not None, "it mixes the trials of a batch")
    # A size that was copied from a tensor's shape is already that of one trial.
    return [n // batch if at == axis and n % batch == 0 else n for at, n in enumerate(shape)]


@reads("Flatten")
def _read_flatten(node: OnnxNode) -> Node:
    rows = math.prod(node.x.shape[: node.get("axis", 1)])
    return reshape(node.x, (rows, node.x.size // rows))


@reads("Squeeze")
def _read_squeeze(node: OnnxNode) -> Node:
    shape = node.x.shape
    # A batch of several trials would keep its first axis.
    units = [axis for axis, size in enumerate(shape) if size == 1][node.exported_batch != 1 :]
    dropped = {node.axis(axis) for axis in node.setting("axes", 1, units)}
    return rearrange(node.x, [axis for axis in range(len(shape)) if axis not in dropped])


@reads("Unsqueeze")
def _read_unsqueeze(node: OnnxNode) -> Node:
    listed = np.ravel(node.setting("axes", 1)).tolist()
    rank = len(node.x.shape) + len(listed)
    added, old = {node.axis(axis, rank) for axis in listed}, iter(range(rank))
    return rearrange(node.x, [None if axis in added else next(old) for axis in range(rank)])


@reads("Expand")
def _read_expand(node: OnnxNode) -> Node:
    wanted = list(node.setting("shape", 1))
    if len(wanted) >= len(node.x.shape) and wanted[:1] == [node.exported_batch]:
        wanted[0] = 1
    shape = np.broadcast_shapes(node.x.shape, tuple(wanted))
    x = with_rank(node.x, len(shape))
    return x if x.shape == shape else Expand(shape)(x, name=node.name)
