"""The layers of a streaming network, in whole numbers. The chip computes exactly this.

A stream is trials x steps x channels, and carries all channels of a step at once. Each stage finds
an exact result, whose sums are wide enough for any input, and narrows it to its format once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from orbitalc.graph import Array
from orbitalc.ops import Window
from orbitalc.targets.zcu104.hls.exact_conv import exact_conv
from orbitalc.targets.zcu104.hls.formats import Format
from orbitalc.targets.zcu104.hls.tables import interpolated, knots

# The two factors of a DSP48E2. A weight is the short one.
DSP_LONG_BITS, DSP_SHORT_BITS = 27, 18
# A bias may be this many times the largest product, and beyond that the weights get coarser.
_BIAS_RATIO = 256
_TABLE_GUARD_BITS = 3

AnyStage = TypeVar("AnyStage", bound="Stage")


@dataclass(frozen=True)
class Slot:
    """A stage's place, the width of its result, and the largest value that it should hold."""

    name: str
    sources: tuple[Stage, ...]
    bits: int
    peak: float


@dataclass(frozen=True, eq=False)
class Stage:
    """By default it only moves values, and so keeps its source's format."""

    name: str  # of the graph's node. It is the user's text
    sources: tuple[Stage, ...]
    format: Format

    @classmethod
    def at(cls: type[AnyStage], slot: Slot, *parts: Any, **named: Any) -> AnyStage:
        """With the format of its first source."""
        return cls(slot.name, slot.sources, slot.sources[0].format, *parts, **named)

    @property
    def source(self) -> Stage:
        return self.sources[0]

    @cached_property
    def steps(self) -> int:
        return self.source.steps

    @cached_property
    def channels(self) -> int:
        return self.source.channels

    @property
    def exact_fraction(self) -> int:
        return self.source.format.fraction

    @cached_property
    def bound(self) -> int:
        """No exact result is larger, whatever the trial."""
        return self.source.reach

    def exact(self, *inputs: Array) -> Array:
        raise NotImplementedError

    @property
    def is_sound(self) -> bool:
        """Whether its parts fit each other, which a stranger's file need not."""
        return self.format == self.source.format

    @property
    def exact_format(self) -> Format:
        return Format(max(self.bound.bit_length() + 1, 2), self.exact_fraction)

    @property
    def reach(self) -> int:
        """No narrowed result is larger."""
        shift = self.exact_fraction - self.format.fraction
        return min(-(-self.bound >> shift), self.format.top + 1)

    @property
    def can_saturate(self) -> bool:
        return False

    def __call__(self, *inputs: Array) -> Array:
        return self.format.narrowed(self.exact(*inputs), self.exact_fraction)


@dataclass(frozen=True, eq=False)
class Arithmetic(Stage):
    """A stage with a format of its own."""

    @property
    def is_sound(self) -> bool:
        return 0 <= self.exact_format.fraction - self.format.fraction < 63

    @property
    def can_saturate(self) -> bool:
        return self.reach >= self.format.top


def _fitted(stage: AnyStage, slot: Slot) -> AnyStage:
    """No range is spent on values that cannot occur."""
    exact = stage.exact_format
    peak = max(min(slot.peak, stage.bound * exact.unit), exact.unit)
    return replace(stage, format=Format.holding(peak, slot.bits, exact.fraction))


@dataclass(frozen=True, eq=False)
class Input(Arithmetic):
    length: int
    width: int

    @classmethod
    def of(cls, slot: Slot, shape: tuple[int, int]) -> Input:
        return cls(slot.name, (), Format.holding(slot.peak, slot.bits), *shape)

    @cached_property
    def steps(self) -> int:
        return self.length

    @cached_property
    def channels(self) -> int:
        return self.width

    @property
    def exact_fraction(self) -> int:
        return self.format.fraction

    @cached_property
    def bound(self) -> int:
        return self.format.top + 1


@dataclass(frozen=True, eq=False)
class Pad(Stage):
    """Adds steps of zeros, or with negative counts, drops steps."""

    ahead: int
    behind: int

    @cached_property
    def steps(self) -> int:
        return self.ahead + self.source.steps + self.behind

    @property
    def crops(self) -> bool:
        return min(self.ahead, self.behind) < 0

    @property
    def is_sound(self) -> bool:
        return super().is_sound and self.ahead * self.behind >= 0

    def exact(self, *inputs: Array) -> Array:
        if self.crops:
            return inputs[0][:, -self.ahead :][:, : self.steps]
        return np.pad(inputs[0], ((0, 0), (self.ahead, self.behind), (0, 0)))


@dataclass(frozen=True, eq=False)
class Relu(Stage):
    def exact(self, *inputs: Array) -> Array:
        return np.maximum(inputs[0], 0)


@dataclass(frozen=True, eq=False)
class Sliding(Stage):
    """Each output comes from a window of steps, which has no padding."""

    window: Window

    @cached_property
    def steps(self) -> int:
        return self.window.output(self.source.steps)


@dataclass(frozen=True, eq=False)
class MaxPool(Sliding):
    def exact(self, *inputs: Array) -> Array:
        windows = sliding_window_view(inputs[0], self.window.taps, 1)
        return windows[:, :: self.window.stride].max(-1)


@dataclass(frozen=True, eq=False)
class Add(Arithmetic):
    @classmethod
    def of(cls, slot: Slot) -> Add:
        return _fitted(cls.at(slot), slot)

    @property
    def exact_fraction(self) -> int:
        return max(source.format.fraction for source in self.sources)

    @property
    def _shifts(self) -> list[int]:
        return [self.exact_fraction - source.format.fraction for source in self.sources]

    @cached_property
    def bound(self) -> int:
        return sum(x.reach << shift for x, shift in zip(self.sources, self._shifts, strict=True))

    @property
    def is_sound(self) -> bool:
        shapes = [(source.steps, source.channels) for source in self.sources]
        return super().is_sound and shapes == [(self.steps, self.channels)] * 2

    def exact(self, *inputs: Array) -> Array:
        first, second = (x << shift for x, shift in zip(inputs, self._shifts, strict=True))
        return first + second


@dataclass(frozen=True, eq=False)
class Mix(Sliding, Arithmetic):
    """A convolution, or with a window over all steps, a dense layer.

    `weights` are taps x groups x inputs of a group x outputs of a group. `biases` are on the grid
    of the products.
    """

    weights: Array
    weight_format: Format
    biases: Array

    @classmethod
    def of(cls, slot: Slot, window: Window, weights: Array, biases: Array) -> Mix:
        given = slot.sources[0].format
        peak = max(
            np.abs(weights).max(), np.abs(biases).max() / (given.top * given.unit * _BIAS_RATIO)
        )
        kept = Format.holding(float(peak), min(slot.bits, DSP_SHORT_BITS))
        whole = np.rint(biases / (given.unit * kept.unit)).astype(np.int64)
        return _fitted(cls.at(slot, window, kept.nearest(weights), kept, whole), slot)

    @cached_property
    def channels(self) -> int:
        return len(self.biases)

    @property
    def exact_fraction(self) -> int:
        return self.source.format.fraction + self.weight_format.fraction

    @cached_property
    def bound(self) -> int:
        gains = np.abs(self.weights).sum((0, 2)).ravel().tolist()
        pairs = zip(gains, self.biases.tolist(), strict=True)
        return max(gain * self.source.reach + abs(bias) for gain, bias in pairs)

    @property
    def is_sound(self) -> bool:
        taps, groups, depth, made = self.weights.shape
        sizes = self.window.taps, self.source.channels, self.biases.shape
        fits = np.abs(self.weights).max() <= self.weight_format.top < 1 << DSP_SHORT_BITS
        return super().is_sound and fits and sizes == (taps, groups * depth, (groups * made,))

    def exact(self, *inputs: Array) -> Array:
        return exact_conv(inputs[0], self.weights, self.window, self.bound) + self.biases


@dataclass(frozen=True, eq=False)
class Curve(Sliding, Arithmetic):
    """A function of the sum of a window's values, or of their squares.

    With a window of one step it is an activation. Squaring, averaging and a logarithm are one
    stage, because a power needs twice the bits of a stream.
    """

    squares: bool
    table: Array
    table_format: Format

    @classmethod
    def of(
        cls, slot: Slot, window: Window, squares: bool, function: Callable[[Array], Array]
    ) -> Curve:
        """`function` takes the window's mean."""
        given = slot.sources[0].format
        blank = cls.at(slot, window, squares, np.zeros(0), given)
        means = knots(blank.largest_sum) * given.unit ** (1 + squares) / window.taps
        values = function(np.stack([means] if squares else [means, -means]))
        result = Format.holding(min(slot.peak, float(np.abs(values).max())), slot.bits)
        # The table goes to twice the result's range, so that its own clipping bends nothing.
        kept = Format(slot.bits + 1 + _TABLE_GUARD_BITS, result.fraction + _TABLE_GUARD_BITS)
        return replace(blank, format=result, table=kept.nearest(values), table_format=kept)

    @property
    def largest_sum(self) -> int:
        return self.source.reach ** (1 + self.squares) * self.window.taps

    @property
    def total_format(self) -> Format:
        """Of a sum over the whole trial. A window's sum is the difference of two of them."""
        largest = self.largest_sum // self.window.taps * self.source.steps
        return Format(largest.bit_length() + 2, 0)

    @property
    def exact_fraction(self) -> int:
        return self.table_format.fraction

    @cached_property
    def bound(self) -> int:
        return int(np.abs(self.table).max())

    @property
    def is_sound(self) -> bool:
        shape = 2 - self.squares, len(knots(self.largest_sum))
        fits = self.bound - 1 <= self.table_format.top < 2**31 and self.total_format.bits > 0
        return super().is_sound and fits and self.table.shape == shape

    def exact(self, *inputs: Array) -> Array:
        (x,), taps, stride = inputs, self.window.taps, self.window.stride
        sums = x * x if self.squares else x
        if taps > 1:
            totals = np.pad(sums.cumsum(1), ((0, 0), (1, 0), (0, 0)))
            return interpolated(self.table, totals[:, taps::stride] - totals[:, :-taps:stride])
        return interpolated(self.table, sums[:, ::stride])
