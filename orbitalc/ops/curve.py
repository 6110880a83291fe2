"""Bounds a function of one element by lines, knowing only where it bends and where it turns."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from orbitalc.ops.bounds import Fit, Interval, Plane, Relaxation

if TYPE_CHECKING:
    from orbitalc.ops.term import Term
    from orbitalc.ops.unary import Unary

# Runtimes compute these functions to about 1e-6.
_ACCURACY = 2.0**-19
# A bend can be a corner, where the slope is that of only one side.
_CLEAR_OF_BEND = 1e-4
_BISECTIONS, _STEPS_EACH_WAY, _NARROWEST = 5, 3, 1e-30


@dataclass(frozen=True)
class Curve:
    convex: bool = True  # up to the first bend, and then concave and convex in turn
    bends: tuple[float, ...] = ()
    turns: tuple[float, ...] = ()  # its local extremes
    pole: bool = False  # at 0, in which case only positive inputs have bounds
    floor: float = 1.0  # below this size, the error of its result no longer shrinks

    @property
    def pieces(self) -> Iterator[tuple[float, float, bool]]:
        """Where each starts and stops, and whether it is convex."""
        for index, ends in enumerate(itertools.pairwise([-math.inf, *self.bends, math.inf])):
            yield *ends, self.convex != index % 2

    def relax(self, function: Unary, fit: Fit, x: Interval) -> Relaxation:
        arc = _Arc(function, self, x)
        lower, upper = arc.plane(fit, below=True), arc.plane(fit, below=False)
        values = [arc.at(point) for point in (x.low, x.high, *map(arc.nearest, self.turns))]
        low, high = _extreme(values, least=True), _extreme(values, least=False)
        low_error, high_error = ((abs(y) + self.floor) * _ACCURACY for y in (low, high))
        image = Interval.between(arc.at(x.clean), low - low_error, high + high_error)
        return Relaxation(image, lower, upper, low_error + high_error)


class _Arc:
    """A function over an interval. Where it is not defined throughout, the chord is NaN."""

    def __init__(self, function: Unary, curve: Curve, x: Interval) -> None:
        self.function, self.curve, self.x = function, curve, x
        self.at = functools.cache(lambda point: point.then(function))
        self.tangent = self._slope(x.clean)
        # Over no width at all, the chord is the tangent.
        climb = self.at(x.high) - self.at(x.low) + self.tangent * _NARROWEST
        self.chord = climb / (abs(x.high - x.low) + _NARROWEST)
        if curve.pole:
            self.chord += x.low.apply("Log") * 0.0

    def nearest(self, point: Term | float) -> Term:
        return self.x.low.at_least(point).at_most(self.x.high)

    def plane(self, fit: Fit, below: bool) -> Plane:
        if fit == "parallel":
            return Plane([self.chord], self._offset(self.chord, below, _BISECTIONS))
        if not self.curve.bends and self.curve.convex == below:
            return Plane([self.tangent], 0.0)
        if not self.curve.bends and fit == "curved":
            return self._parabola()
        slope = self._slope_on_side(below)
        return Plane([slope], self._offset(slope, below, 0))

    def _parabola(self) -> Plane:
        """Clears the function at a few points, and then the chords between those."""
        x, sign = self.x, 1.0 if self.curve.convex else -1.0
        steps = [(end - x.clean) * (1 / _STEPS_EACH_WAY) for end in (x.low, x.high)]
        longest = (steps[0] * steps[0]).at_least(steps[1] * steps[1])
        # Right beside the clean value, the gap is only rounding error.
        cushion = longest * (1 / 32) + _NARROWEST
        changes = [step * float(n + 1) for step in steps for n in range(_STEPS_EACH_WAY)]
        ratios = [self._gap(self.tangent, x.clean + d) / (d * d + cushion) for d in changes]
        curvature = (_extreme(ratios, least=not self.curve.convex) * sign).apply("Relu") * sign
        offset = curvature * (cushion + longest * 0.25) + self.chord * 0.0
        return Plane([self.tangent], offset, curvature)

    def _slope_on_side(self, below: bool) -> Term:
        """The tangent's where the function curves away from that side, and else the chord's."""
        slopes = [self.tangent if away == below else self.chord for *_, away in self.curve.pieces]
        result = slopes[0]
        for bend, slope in zip(self.curve.bends, slopes[1:], strict=True):
            result = (self.x.clean - bend).if_negative(result, slope)
        return result

    def _offset(self, slope: Term, below: bool, bisections: int) -> Term:
        """How far a line through the clean value must move to stay on one side."""
        gaps = []
        for start, stop, convex in self.curve.pieces:
            first = self.x.low if start == -math.inf else self.nearest(start)
            last = self.x.high if stop == math.inf else self.nearest(stop)
            if convex != below:
                gaps += [self._gap(slope, first), self._gap(slope, last)]
                continue
            # The extreme lies between `first` and `last`, and no tangent crosses the function.
            point = self.x.clean.apply("Clip", start + _CLEAR_OF_BEND, stop - _CLEAR_OF_BEND)
            point = point.at_least(first).at_most(last)
            for _ in range(bisections):
                past = self._slope(point) - slope if convex else slope - self._slope(point)
                first, last = past.if_negative(point, first), past.if_negative(last, point)
                point = (first + last) * 0.5
            gap, tilt = self._gap(slope, point), self._slope(point) - slope
            gaps += [gap + tilt * (end - point) for end in (first, last)]
        return _extreme(gaps, least=below)

    def _gap(self, slope: Term, point: Term) -> Term:
        gap: Term = self.at(point) - self.at(self.x.clean) - slope * (point - self.x.clean)
        return gap

    def _slope(self, point: Term) -> Term:
        slope = self.function.slope(point, self.at(point))
        return point * 0.0 + slope if isinstance(slope, float | int) else slope


def _extreme(terms: list[Term], least: bool) -> Term:
    return functools.reduce(lambda a, b: a.at_most(b) if least else a.at_least(b), terms)
