"""The dense hidden layer, whose weights are the bits of one shift register.

The register's stream is cut into fields, one for each unit and input, with input 0's first. So the
chip regenerates the weights as the inputs arrive, and stores none.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import FLOAT32, Array, Constant
from orbitalc.ops import Linear
from orbitalc.ops.term import Term
from orbitalc.splr.byte_product import WIDEST_WEIGHT_BITS, byte_product
from orbitalc.splr.layer import HiddenLayer
from orbitalc.splr.settings import Settings

# Bit n + DEGREE is bit n XOR bit n + TAP. The polynomial is primitive.
DEGREE, TAP = 127, 63
_BLENDED_FRAMES, _MOST_WEIGHTS = 4, 2**26


def lfsr_stream(start: Array, count: int) -> Array:
    """Squaring the polynomial doubles both distances, so each round can make twice as many bits."""
    bits = start.astype(np.uint8)
    while len(bits) < count:
        scale = 1 << (len(bits) // DEGREE).bit_length() - 1
        latest = bits[-DEGREE * scale :]
        bits = np.append(bits, latest[: (DEGREE - TAP) * scale] ^ latest[TAP * scale :])
    return bits[:count]


@dataclass(frozen=True, eq=False)
class DenseLayer(HiddenLayer):
    """A unit is 1 if its sum is at least its threshold. `pattern` is the register's first bits."""

    @classmethod
    def fit(
        cls, settings: Settings, shape: tuple[int, ...], levels: Array, random: np.random.Generator
    ) -> DenseLayer:
        """Each unit's boundary passes between a few of the frames, so no unit is stuck."""
        pattern = np.append(random.integers(2, size=DEGREE - 1), [1])
        layer = cls(settings, shape, pattern, np.zeros(settings.units))
        sums = layer._sums(levels)
        rows = random.integers(len(sums), size=(_BLENDED_FRAMES, settings.units))
        # In place, because a new layer would generate the weights again.
        layer.thresholds[:] = np.rint(np.take_along_axis(sums, rows, 0).mean(0))
        return layer

    def __post_init__(self) -> None:
        if (inputs := math.prod(self.shape)) * self.units > _MOST_WEIGHTS:
            raise InputError(
                f"{inputs:,} inputs for each of {self.units:,} units pass the limit of "
                f"{_MOST_WEIGHTS:,} weights; choose fewer units, or the conv layer"
            )
        if self.pattern.shape != (DEGREE,) or len(self.thresholds) != self.units:
            raise InputError("the hidden layer does not have the size of its settings")

    @property
    def units(self) -> int:
        return self.settings.units

    @cached_property
    def weights(self) -> Array:
        """Inputs x units. One bit means +1 or -1, and more are a number in two's complement."""
        width, inputs = self.settings.hidden_bits, math.prod(self.shape)
        bits = lfsr_stream(self.pattern, inputs * self.units * width).reshape(inputs, -1, width)
        fields = -bits[..., -1].astype(np.int16)
        for place in reversed(range(width - 1)):
            fields = 2 * fields + bits[..., place]
        number = np.int8 if width <= WIDEST_WEIGHT_BITS else FLOAT32
        return (2 * fields + 1 if width == 1 else fields).astype(number)

    @cached_property
    def largest_excess(self) -> int:
        """The furthest that any sum can end from its threshold."""
        parts, top = (np.minimum, np.maximum), 2**self.settings.input_bits - 1
        ends = np.array([part(self.weights, 0).sum(0, float) * top for part in parts])
        return int(np.abs(ends - self.thresholds).max())

    def _sums(self, levels: Array) -> Array:
        weights = self.weights
        return byte_product(levels, weights) if weights.dtype == np.int8 else levels @ weights

    def __call__(self, levels: Array) -> Array:
        sums = self._sums(levels)
        return sums >= self.thresholds.astype(sums.dtype)

    def excess(self, levels: Term) -> Term:
        """Each sum less its threshold."""
        weight = Constant(np.ascontiguousarray(self.weights.T, FLOAT32), "hidden.weight", "fixed")
        bias = Constant(-self.thresholds.astype(FLOAT32), "hidden.bias", "fixed")
        return Term(Linear()(levels.node, weight, bias, name="hidden"))
