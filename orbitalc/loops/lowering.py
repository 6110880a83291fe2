"""What an operator's `lower` method works with.

A tensor stays a formula until a consumer needs it in memory. The consumer then chooses where it
goes, so activations fuse into their producer, and padding and concatenation copy nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from orbitalc.graph import Array, Constant, Node, Shape, Value
from orbitalc.loops.nest import (
    Affine,
    Buffer,
    Derivation,
    Expr,
    Kernel,
    Number,
    Stage,
    Store,
    index_over,
)
from orbitalc.loops.tensors import Formula, View, replaced

Tensor = View | Formula
Margins = Sequence[tuple[int, int]]

# Floats in a cache line, and the shape of a first-level cache with a little room to spare.
_LINE, _CACHE_SETS, _WAYS = 16, 64, 6


class Lowering:
    # How many folds the renderer can run side by side, so that pooling joins a convolution.
    most_folds = 0

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.tensors: dict[Value, Tensor] = {}
        self.stages: list[Stage] = []
        self.derivations: dict[Buffer, Derivation] = {}
        self.label = ""
        # Element-wise formulas of one shape share their loops, and so can fuse.
        self._indices: dict[Shape, tuple[Affine, ...]] = {}

    def table(self, function: Callable[..., Array], *constants: Constant) -> View:
        """Constant memory that holds `function` of these constants' arrays."""
        array = np.asarray(function(*(constant.array for constant in constants)), np.float32)
        buffer = Buffer(array.size, "constant", array.ravel())
        self.derivations[buffer] = Derivation(function, constants)
        return View.dense(buffer, array.shape)

    def tensor(self, value: Value) -> Tensor:
        if isinstance(value, Constant) and value not in self.tensors:
            self.tensors[value] = self.table(np.asarray, value)
        return self.tensors[value]

    def view(self, value: Value) -> View:
        """The value in memory, in whichever layout it already has or prefers."""
        view = self.tensors[value] = self.stored(self.tensor(value))
        return view

    def formula(self, value: Value) -> Formula:
        return as_formula(self.tensor(value))

    def stored(self, tensor: Tensor) -> View:
        return tensor if isinstance(tensor, View) else self.padded(tensor)

    def allocate(self, shape: Shape, inner: int, lead: int = 0) -> View:
        """Scratch space whose rows along `inner` are aligned at their element `lead`."""
        if not shape:
            return View(Buffer(1), (), ())
        pitch, offset = self.row_layout(shape[inner], lead)
        outer = replaced(shape, inner, 1)
        strides = tuple(pitch * math.prod(outer[dim + 1 :]) for dim in range(len(shape)))
        buffer = Buffer(offset + pitch * math.prod(outer))
        return View(buffer, shape, replaced(strides, inner, 1), offset)

    def row_layout(self, length: int, lead: int) -> tuple[int, int]:
        """The distance between rows, and where the first one starts."""
        if length < self.lanes:
            return length, 0
        pitch = length + -length % self.lanes
        # Rows a multiple of 1 KiB apart would compete for the same cache sets.
        return pitch + self.lanes * (pitch % 256 == 0), -lead % self.lanes

    def store(self, tensor: Tensor, target: View) -> None:
        """Writes the tensor to `target`, which must have room for a formula's overhang."""
        formula = as_formula(tensor)
        kernel = Kernel((Store(target.at(*formula.index), formula.expr),))
        self.stages.append(Stage(self.label, (*formula.prelude, kernel), formula.shared))

    def store_exactly(self, tensor: Tensor, target: View) -> None:
        """Writes the tensor to `target`, and nothing past its shape."""
        overhangs = isinstance(tensor, Formula) and tensor.reach != tensor.shape
        self.store(self.stored(tensor) if overhangs else tensor, target)

    def padded(
        self, tensor: Tensor, margins: Margins = (), fill: float = 0.0, inner: int | None = None
    ) -> View:
        """The tensor in memory with `fill` before and after it along each dimension."""
        margins = margins or [(0, 0)] * len(tensor.shape)
        shape = tuple(n + sum(margin) for n, margin in zip(tensor.shape, margins, strict=True))
        if inner is None or shape[inner] == 1:
            inner = tensor.inner
        if isinstance(tensor, View) and shape == tensor.shape and inner == tensor.inner:
            return tensor
        formula = as_formula(tensor)
        room = tuple(
            max(size, before + reach)
            for size, reach, (before, _) in zip(shape, formula.reach, margins, strict=True)
        )
        whole = replace(self.allocate(room, inner, margins[inner][0] if shape else 0), shape=shape)
        core, borders = whole, []
        for dim, (before, after) in enumerate(margins):
            size = tensor.shape[dim]
            borders += [core.sliced(dim, 0, before), core.sliced(dim, before + size, after)]
            core = core.sliced(dim, before, size)
        self.store(formula, core)
        for border in borders:
            if math.prod(border.shape):
                self.store(replace(border.formula(), expr=Number(fill)), border)
        return whole

    def reshaped(self, value: Value, shape: Shape) -> Tensor:
        if view := self.view(value).reshaped(shape):
            return view
        buffer = Buffer(math.prod(shape))
        self.store(self.view(value), View.dense(buffer, value.shape))
        return View.dense(buffer, shape)

    def spread(self, view: View) -> View:
        """The view, copied if a column of it would overflow a cache set.

        That happens to an input whose length is close to a power of two.
        """
        column = replaced(view.shape, view.inner, 1)
        starts = np.tensordot(view.strides, np.indices(column), 1).ravel()
        crowded = np.bincount(starts // _LINE % _CACHE_SETS).max() > max(_WAYS, len(starts) // 16)
        return self.padded(view.formula()) if crowded and self.lanes > 1 else view

    def pointwise(self, node: Node, function: Callable[..., Expr]) -> Formula:
        """Applies `function` to the broadcast inputs, inside the loops of one of them."""
        return self.combined(node.shape, node.inputs, function)

    def combined(
        self, shape: Shape, operands: Sequence[Value | View], function: Callable[..., Expr]
    ) -> Formula:
        def tensor(operand: Value | View) -> Tensor:
            return operand if isinstance(operand, View) else self.tensor(operand)

        def view(operand: Value | View) -> View:
            return (operand if isinstance(operand, View) else self.view(operand)).broadcast(shape)

        def fused(operand: Value | View, host: Formula) -> Expr | None:
            own = tensor(operand)
            if isinstance(own, Formula) and own.shape == shape and own.fuses_into(host):
                return own.expr
            number = as_number(operand) if isinstance(operand, Constant) else None
            return None if number is None else Number(number)

        def fits(host: Formula) -> bool:
            """Whether the other operands can be read wherever the host's index goes."""
            overhang = [dim for dim, size in enumerate(shape) if host.reach[dim] > size]
            others = [operand for operand in operands if fused(operand, host) is None]
            return all(operand.shape[dim] == 1 for operand in others for dim in overhang)

        hosts = [t for t in map(tensor, operands) if isinstance(t, Formula) and t.shape == shape]
        host = next(filter(fits, hosts), None)
        if host is None:
            data = [operand for operand in operands if not isinstance(operand, Constant)]
            largest = view(max(data, key=lambda operand: math.prod(operand.shape)))
            host = largest.formula(self._indices.setdefault(shape, index_over(shape)))
        arguments = [fused(operand, host) or view(operand).at(*host.index) for operand in operands]
        return replace(host, expr=function(*arguments))


def as_formula(tensor: Tensor) -> Formula:
    return tensor.formula() if isinstance(tensor, View) else tensor


def as_number(constant: Constant) -> float | None:
    """The value of a constant that is written into the code, as a weight never is."""
    return constant.array.item() if constant.role == "fixed" and constant.array.size == 1 else None
