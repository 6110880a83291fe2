"""The two states of a tensor during lowering: in memory, or still a formula that can be fused."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from orbitalc.graph import Shape
from orbitalc.loops.nest import (
    Affine,
    Axis,
    Buffer,
    Expr,
    Fold,
    Kernel,
    Load,
    call,
    fold,
    index_over,
    loop,
    substitute,
    walk,
)


@dataclass(frozen=True)
class View:
    """A strided window on a buffer. Transposes, slices and most reshapes only change the view."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, buffer: Buffer, shape: Shape) -> View:
        return cls(buffer, shape, tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape))))

    @property
    def inner(self) -> int:
        """The dimension whose elements lie closest together."""
        dims = [dim for dim, size in enumerate(self.shape) if size > 1 and self.strides[dim]]
        return min(dims, key=lambda dim: abs(self.strides[dim]), default=len(self.shape) - 1)

    def at(self, *index: Affine) -> Load:
        address = Affine(offset=self.offset)
        for position, stride in zip(index, self.strides, strict=True):
            address += position * stride
        return Load(self.buffer, address)

    def broadcast(self, shape: Shape) -> View:
        strides = tuple(s if n > 1 else 0 for s, n in zip(self.strides, self.shape, strict=True))
        return replace(self, shape=shape, strides=strides)

    def rearranged(self, axes: Sequence[int | None]) -> View:
        shape = tuple(1 if dim is None else self.shape[dim] for dim in axes)
        strides = tuple(0 if dim is None else self.strides[dim] for dim in axes)
        return replace(self, shape=shape, strides=strides)

    def sliced(self, dim: int, start: int, count: int, step: int = 1) -> View:
        strides = replaced(self.strides, dim, self.strides[dim] * step)
        offset = self.offset + start * self.strides[dim]
        return View(self.buffer, replaced(self.shape, dim, count), strides, offset)

    def reshaped(self, shape: Shape) -> View | None:
        """None if the elements would have to move."""
        runs: list[tuple[int, int]] = []  # (length, stride) of each evenly spaced run, inner first
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1] = (runs[-1][0] * size, runs[-1][1])
            elif size > 1:
                runs.append((size, stride))
        strides: list[int] = []
        length, stride = 1, 0
        for size in shape[::-1]:
            if length == 1 and size > 1:
                length, stride = runs.pop(0)
            if length % size:
                return None
            strides.insert(0, stride)
            length, stride = length // size, stride * size
        return View(self.buffer, shape, tuple(strides), self.offset)

    def formula(self, index: tuple[Affine, ...] = ()) -> Formula:
        index = index or index_over(self.shape)
        return Formula(self.shape, index, self.at(*index), self.inner)


@dataclass(frozen=True)
class Formula:
    """The element at `index` is `expr`, once `prelude` has run at the same point of `shared`.

    The index may run past the end of the shape, where the values mean nothing. `inner` is the
    dimension that should be contiguous when the tensor is stored.
    """

    shape: Shape
    index: tuple[Affine, ...]
    expr: Expr
    inner: int
    prelude: tuple[Kernel, ...] = ()
    shared: tuple[Axis, ...] = ()

    @property
    def reach(self) -> Shape:
        """The shape with its overhang."""
        return tuple(max(n, i.last + 1) for n, i in zip(self.shape, self.index, strict=True))

    @property
    def folds(self) -> set[Expr]:
        return {expr for expr in walk([self.expr], into_folds=False) if isinstance(expr, Fold)}

    def fuses_into(self, host: Formula) -> bool:
        """Whether this expression can stand inside the host's loops as it is."""
        prepared = not self.prelude or self.prelude == host.prelude
        return self.index == host.index and prepared and self.folds <= host.folds

    def rearranged(self, axes: Sequence[int | None]) -> Formula:
        shape = tuple(1 if dim is None else self.shape[dim] for dim in axes)
        index = tuple(Affine() if dim is None else self.index[dim] for dim in axes)
        inner = axes.index(self.inner) if self.inner in axes else len(axes) - 1
        return replace(self, shape=shape, index=index, inner=inner)

    def merged(self, shape: Shape) -> Formula | None:
        """The same elements in `shape`, if that only joins neighbouring dimensions."""
        dims = [dim for dim, size in enumerate(self.shape) if size > 1]
        index, inner = list[Affine](), len(shape) - 1
        for size in shape:
            position, length = Affine(), 1
            while length < size:
                dim = dims.pop(0)
                position = position * self.shape[dim] + self.index[dim]
                length, inner = length * self.shape[dim], len(index) if dim == self.inner else inner
            if length > size:
                return None
            index.append(position)
        return replace(self, shape=shape, index=tuple(index), inner=inner)

    def pooled(self, function: str, dim: int, window: int, most_folds: int = 0) -> Formula | None:
        """Folds each run of `window` elements along `dim`, if the loops divide that way.

        Folds do not nest. A formula that has some is repeated for each element of the run, if that
        makes no more than `most_folds`.
        """
        position = self.index[dim]
        fine = [axis for axis, step in position.terms if step % window]
        if len(fine) != 1 or position.step(fine[0]) != 1 or fine[0] in self.shared:
            return None
        if len(self.folds) * window > most_folds:
            return None
        run, tap = loop(fine[0].extent // window), loop(window)
        if self.folds:
            copies = [substitute(self.expr, fine[0], run * window + at) for at in range(window)]
            expr = reduce(partial(call, function), copies)
        else:
            expr = fold(function, [tap], substitute(self.expr, fine[0], run * window + tap))
        split = position.replacing(fine[0], run * window)
        position = Affine(tuple((axis, step // window) for axis, step in split.terms))
        return replace(
            self,
            shape=replaced(self.shape, dim, self.shape[dim] // window),
            index=(*self.index[:dim], position, *self.index[dim + 1 :]),
            expr=expr,
        )


def replaced(values: tuple[int, ...], position: int, value: int) -> tuple[int, ...]:
    return (*values[:position], value, *values[position + 1 :])
