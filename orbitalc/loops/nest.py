"""The loop-nest language. It fixes what is computed, and leaves loop order and tiling open."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from orbitalc.graph import Array, Constant

_serial = itertools.count()


@dataclass(frozen=True, eq=False)
class Axis:
    """A loop variable that runs from 0 to `extent` - 1."""

    extent: int
    serial: int = field(default_factory=_serial.__next__)


@dataclass(frozen=True)
class Affine:
    """An offset plus a multiple of each axis."""

    terms: tuple[tuple[Axis, int], ...] = ()
    offset: int = 0

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.terms, self.offset + other)
        merged = dict(self.terms)
        for axis, step in other.terms:
            merged[axis] = merged.get(axis, 0) + step
        terms = sorted((term for term in merged.items() if term[1]), key=lambda t: t[0].serial)
        return Affine(tuple(terms), self.offset + other.offset)

    def __mul__(self, factor: int) -> Affine:
        terms = tuple((axis, step * factor) for axis, step in self.terms) if factor else ()
        return Affine(terms, self.offset * factor)

    @cached_property
    def steps(self) -> Mapping[Axis, int]:
        return dict(self.terms)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(self.steps)

    @property
    def last(self) -> int:
        """The largest value taken."""
        return self.offset + sum(max(step, 0) * (axis.extent - 1) for axis, step in self.terms)

    def step(self, axis: Axis | None) -> int:
        return 0 if axis is None else self.steps.get(axis, 0)

    def replacing(self, axis: Axis, value: Affine) -> Affine:
        rest = Affine(tuple(term for term in self.terms if term[0] is not axis), self.offset)
        return rest + value * self.step(axis)


def loop(extent: int) -> Affine:
    """A fresh loop variable. A loop of one step is the constant 0."""
    return Affine(((Axis(extent), 1),)) if extent > 1 else Affine()


def index_over(shape: Iterable[int]) -> tuple[Affine, ...]:
    """A fresh loop variable for each dimension."""
    return tuple(map(loop, shape))


def axes_of(*indices: Affine) -> tuple[Axis, ...]:
    return tuple(dict.fromkeys(axis for index in indices for axis in index.axes))


@dataclass(frozen=True, eq=False)
class Buffer:
    """A run of floats: the caller's, a constant, or scratch space in the arena."""

    size: int
    kind: Literal["input", "output", "constant", "scratch"] = "scratch"
    values: Array | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Expr:
    # Renderers keep the order in which expressions were made, which keeps live ranges short.
    serial: int = field(default_factory=_serial.__next__, init=False, repr=False)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    def __add__(self, other: Expr | float) -> Expr:
        return call("add", self, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return call("sub", self, other)

    def __mul__(self, other: Expr | float) -> Expr:
        return call("mul", self, other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return call("div", self, other)

    def __neg__(self) -> Expr:
        return call("neg", self)


@dataclass(frozen=True, eq=False)
class Number(Expr):
    value: float


@dataclass(frozen=True, eq=False)
class Load(Expr):
    buffer: Buffer
    address: Affine


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """One of the primitives that every renderer provides. See `PRIMITIVES`."""

    function: str
    arguments: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Fold(Expr):
    """`start` and `body` over `axes`, combined by add, max or min.

    All the folds in a kernel have the same axes. On a CPU, a kernel holds at most one.
    """

    function: str
    axes: tuple[Axis, ...]
    body: Expr
    start: Expr | None = None

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.body, self.start) if self.start else (self.body,)


# Each primitive's rough cost in vector instructions. `max` and `min` pass on a NaN in their second
# argument, and `if_negative(x, a, b)` is `x < 0 ? a : b`.
PRIMITIVES = {
    **dict.fromkeys(("add", "sub", "mul", "neg", "abs", "max", "min"), 1),
    "if_negative": 2,
    "div": 6,
    "sqrt": 8,
    "exp": 13,
    "expm1": 12,
    "log": 22,
    "tanh": 20,
    "erf": 20,
}
# Adding -0.0 changes nothing at all, so a compiler may drop it.
NEUTRAL = {"add": -0.0, "max": float("-inf"), "min": float("inf")}


def call(function: str, *arguments: Expr | float) -> Expr:
    return Call(function, tuple(a if isinstance(a, Expr) else Number(a) for a in arguments))


def fold(function: str, over: Iterable[Affine], body: Expr, start: Expr | None = None) -> Expr:
    if axes := axes_of(*over):
        return Fold(function, axes, body, start)
    return call(function, start, body) if start else body


def walk(roots: Iterable[Expr], into_folds: bool = True) -> list[Expr]:
    """Every distinct expression under the roots, operands first."""
    seen: set[Expr] = set()
    stack = list(roots)
    while stack:
        expr = stack.pop()
        if expr not in seen:
            seen.add(expr)
            if into_folds or not isinstance(expr, Fold):
                stack.extend(expr.operands)
    return sorted(seen, key=lambda expr: expr.serial)


def substitute(root: Expr, axis: Axis, value: Affine) -> Expr:
    """`root` with `value` in place of `axis`, which it does not fold."""
    new: dict[Expr, Expr] = {}
    for expr in walk([root]):
        if isinstance(expr, Load):
            new[expr] = Load(expr.buffer, expr.address.replacing(axis, value))
        elif isinstance(expr, Call):
            new[expr] = Call(expr.function, tuple(new[operand] for operand in expr.arguments))
        elif isinstance(expr, Fold):
            new[expr] = Fold(expr.function, expr.axes, *(new[part] for part in expr.operands))
        else:
            new[expr] = expr
    return new[root]


@dataclass(frozen=True, eq=False)
class Store:
    target: Load
    value: Expr


@dataclass(frozen=True, eq=False)
class Kernel:
    """Stores made at every point of the axes in their addresses.

    Points are independent and no kernel reads what it writes, so a renderer may run them in any
    order, in parallel, or twice.
    """

    stores: tuple[Store, ...]

    @cached_property
    def expressions(self) -> list[Expr]:
        return walk(store.value for store in self.stores)

    @cached_property
    def accesses(self) -> list[Load]:
        loads = [expr for expr in self.expressions if isinstance(expr, Load)]
        return [store.target for store in self.stores] + loads

    @cached_property
    def folds(self) -> list[Fold]:
        return [expr for expr in self.expressions if isinstance(expr, Fold)]

    @property
    def fold(self) -> Fold | None:
        return self.folds[0] if self.folds else None


@dataclass(frozen=True)
class Stage:
    """Kernels that run back to back at each point of `shared`, so their scratch stays in cache."""

    label: str
    kernels: tuple[Kernel, ...]
    shared: tuple[Axis, ...] = ()


@dataclass(frozen=True)
class Derivation:
    """How a constant buffer follows from the graph's constants, so that new weights can fill it."""

    function: Callable[..., Array]
    constants: tuple[Constant, ...]


@dataclass(frozen=True)
class Program:
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    stages: tuple[Stage, ...]
    derivations: Mapping[Buffer, Derivation]  # of every constant buffer

    @cached_property
    def constants(self) -> Mapping[Buffer, Array]:
        return {buffer: buffer.values for buffer in self.derivations if buffer.values is not None}
