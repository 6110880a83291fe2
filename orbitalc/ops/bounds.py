"""What an operator's `bounds` method works with.

An operator is affine, or it is relaxed to a pair of planes, or it is spelled in operators that are
one or the other. Everything here is graph nodes, so what nobody reads is never computed.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from orbitalc.graph import Constant, Node

if TYPE_CHECKING:
    from orbitalc.ops.term import Term

# Tangent planes touch the clean value where they can, and parallel ones are as close together as
# can be. Curved ones both touch it, if the operator has such, and are tangent ones if not.
Fit = Literal["tangent", "parallel", "curved"]

ROUNDOFF = 2.0**-24
# Roundings of a weight in the rewrites, and of a result on its way between operators.
_SPARE_ROUNDINGS = 8
# Runtimes add a long sum in blocks or in vector lanes.
_SUM_BLOCK = 256


@dataclass(frozen=True, eq=False)
class Interval:
    """A tensor's value on the clean trial, and two views of the range that it can move in."""

    clean: Term
    low: Term
    high: Term
    centre: Term
    radius: Term

    @classmethod
    def between(cls, clean: Term, low: Term, high: Term) -> Interval:
        return cls(clean, low, high, (low + high) * 0.5, (high - low) * 0.5)

    @classmethod
    def around(cls, clean: Term, centre: Term, radius: Term) -> Interval:
        return cls(clean, centre - radius, centre + radius, centre, radius)

    @property
    def magnitude(self) -> Term:
        return abs(self.centre) + self.radius

    def __sub__(self, other: Interval) -> Interval:
        clean = self.clean - other.clean
        return Interval.between(clean, self.low - other.high, self.high - other.low)


@dataclass(frozen=True)
class AffineMap:
    """Each function takes a term for each input that depends on the trial.

    `absolute` is the operator with the magnitudes of its weights and no bias. `largest` gives each
    output the largest input that it reads, of inputs that are not negative; None means the one at
    its own position. Each output is a sum of `terms` rounded products, or a copy if there are none.
    """

    absolute: Callable[..., Term]
    terms: int
    largest: Callable[..., Term] | None = None

    def image(self, node: Node, inputs: Sequence[Interval]) -> tuple[Interval, Term | None]:
        """The range of the result, and how much of its radius allows for rounding."""
        clean = centre = applied(node, [x.clean for x in inputs])
        if any(x.centre is not x.clean for x in inputs):
            centre = applied(node, [x.centre for x in inputs])
        radius = self.absolute(*(x.radius for x in inputs))
        if not self.terms:
            return Interval.around(clean, centre, radius), None
        # Terms that cancel do harm only on their way through a block and into the total. What does
        # not cancel, the bias included, is allowed for as one unbroken sum.
        depth = min(self.terms, _SUM_BLOCK) + self.terms // _SUM_BLOCK
        rounding = self.absolute(*(x.magnitude for x in inputs)) * _drift(depth)
        rounding += abs(centre) * _drift(self.terms)
        return Interval.around(clean, centre, radius + rounding), rounding


@dataclass(frozen=True, eq=False)
class Plane:
    """A change in the result: `offset`, plus each slope times the change in its input.

    A curved one has one input, and adds `curvature` times the square of that change.
    """

    slopes: Sequence[Term]
    offset: Term | float
    curvature: Term | None = None


@dataclass(frozen=True, eq=False)
class Relaxation:
    """The result's range, and planes that its change lies between, give or take `rounding`."""

    image: Interval
    lower: Plane
    upper: Plane
    rounding: Term


@dataclass(frozen=True)
class Nonlinear:
    """An element-wise operator. `relax` takes a `Fit`, and then an interval for each input."""

    relax: Callable[..., Relaxation]


Bounds: TypeAlias = "AffineMap | Nonlinear | Term | None"


def _drift(roundings: int) -> float:
    """The relative error of so many roundings, which add up as a random walk does."""
    return ROUNDOFF * (math.sqrt(roundings) + _SPARE_ROUNDINGS)


def applied(node: Node, sources: Sequence[Term]) -> Term:
    """The node's operator and constants, on other inputs."""
    others = iter(sources)
    inputs = [next(others).value if isinstance(x, Node) else x for x in node.inputs]
    return sources[0].then(lambda _: node.on(*inputs))


def copying(result: Term) -> AffineMap:
    """For an operator that only moves elements, some of which may be constants."""

    def without_constants(*sources: Term) -> Term:
        node = result.node
        inputs = [x if isinstance(x, Node) else x.holding(np.zeros(x.shape)) for x in node.inputs]
        return applied(node.on(*inputs), sources)

    return AffineMap(without_constants, 0, without_constants)


def magnitudes(constant: Term) -> Constant:
    assert isinstance(constant.value, Constant)
    return constant.value.holding(np.abs(constant.value.array))


def total(terms: Sequence[Term]) -> Term:
    return functools.reduce(operator.add, terms)


def tournament(terms: Sequence[Term]) -> Term:
    """The element-wise maximum, in few rounds, since each round loosens a bound."""
    half = len(terms) // 2
    return tournament(terms[:half]).at_least(tournament(terms[half:])) if half else terms[0]
