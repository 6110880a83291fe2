"""Signed fixed-point numbers, held as whole numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from orbitalc.errors import ModelError
from orbitalc.graph import Array

# Sums must fit NumPy's and C's longest integers.
WIDEST_BITS = 62
# Keeps a power of two within float32, in which the driver scales the trials.
_FURTHEST_POINT = 100


@dataclass(frozen=True)
class Format:
    """The whole number n stands for n / 2^fraction."""

    bits: int
    fraction: int

    def __post_init__(self) -> None:
        if not 2 <= self.bits <= WIDEST_BITS or abs(self.fraction) > 2 * _FURTHEST_POINT:
            raise ModelError(
                f"the model's scales need a number of {self.bits} bits with {self.fraction} "
                "after the point, which fixed point cannot give here"
            )

    @classmethod
    def holding(cls, peak: float, bits: int, finest: int = _FURTHEST_POINT) -> Format:
        """The finest one in which `peak` stays clear of both ends, which mean saturation."""
        room = 2 ** (bits - 1) - 2
        fraction = math.floor(math.log2(room / peak)) if peak else bits
        return cls(bits, min(fraction, finest))

    @property
    def top(self) -> int:
        return (1 << self.bits - 1) - 1

    @property
    def unit(self) -> float:
        return 2.0**-self.fraction

    def nearest(self, values: Array) -> Array:
        scaled = np.multiply(values, 2.0**self.fraction, dtype=float)
        return np.rint(scaled.clip(-self.top - 1, self.top)).astype(np.int64)

    def narrowed(self, whole: Array, fraction: int) -> Array:
        """From a finer grid, as AP_RND and AP_SAT do: halves round up, and the ends saturate."""
        shift = fraction - self.fraction
        rounded: Array = (whole + (1 << shift >> 1)) >> shift
        return rounded.clip(-self.top - 1, self.top, out=rounded)

    def is_saturated(self, whole: Array) -> Array:
        """For each trial, whether any value lies at an end."""
        rows = whole.reshape(len(whole), math.prod(whole.shape[1:]))
        return (rows.max(1) >= self.top) | (rows.min(1) < -self.top)

    def __str__(self) -> str:
        return f"fixed<{self.bits},{self.bits - self.fraction}>"
