"""Turns frames into the small whole numbers that the hidden layer takes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from orbitalc.graph import FLOAT32, Array
from orbitalc.ops import Round
from orbitalc.ops.term import Term
from orbitalc.splr.settings import Settings

_BYTE = 256
# The share of values at each end that may saturate, so that an artefact costs no resolution.
_OUTLIERS = 0.005


@dataclass(frozen=True, eq=False)
class Levels:
    """level = round(clip(x * gain + offset, 0, top)), for each element of a flat frame."""

    gain: Array
    offset: Array
    top: int

    @classmethod
    def fit(cls, frames: Array, settings: Settings) -> Levels:
        """Bytes, and the same bytes scaled to [0, 1], give the same levels."""
        top, low, high = 2**settings.input_bits - 1, frames.min(), frames.max()
        whole = frames.dtype.kind in "iu" or bool((frames == np.rint(frames)).all())
        # Each gain is a power of two, so the product is exact and every runtime rounds alike.
        if low >= 0 and high <= 1:
            gain, offset = np.full(1, top + 1.0), np.full(1, -0.5)
        elif low >= 0 and whole and high < _BYTE:
            gain = np.full(1, (top + 1) / 2 ** int(high).bit_length())
            offset = np.minimum(gain / 2 - 0.5, 0)
        else:
            # The columns of a table have units of their own, and an image's pixels share one.
            axis = 0 if settings.hidden == "dense" and len(frames) > 1 else None
            low, high = np.quantile(frames.astype(float), [_OUTLIERS, 1 - _OUTLIERS], axis)
            spans = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
            gain = np.atleast_1d(2.0 ** np.floor(np.log2(top / spans)).clip(-120, 120))
            offset = top / 2 - (low + high) / 2 * gain
        return cls(gain.astype(FLOAT32), offset.astype(FLOAT32), top)

    def __call__(self, frames: Array) -> Array:
        levels = np.multiply(frames, self.gain, dtype=FLOAT32, casting="unsafe")
        levels += self.offset
        return np.rint(levels.clip(0, self.top, out=levels), out=levels)

    def applied(self, x: Term) -> Term:
        return (x * self.gain + self.offset).apply("Clip", 0.0, float(self.top)).then(Round())
