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
_SMALL_SPAN, _WIDEST_TABLE, _MANY_COLUMNS = 1 / 8, 256, 0.25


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
        whole = frames.dtype.kind in "iub" or bool((frames == np.rint(frames)).all())
        # The columns of a table have units of their own, and an image's pixels share one.
        may_be_table = settings.hidden == "dense" and frames.ndim == 2 and len(frames) > 1
        shares_scale = low >= 0 and not (may_be_table and _has_small_columns(frames))
        # Each gain is a power of two, so the product is exact and every runtime rounds alike.
        if shares_scale and 0.5 < high <= 1:
            gain, offset = np.full(1, top + 1.0), np.full(1, -0.5)
        elif shares_scale and whole and high < _BYTE:
            gain = np.full(1, (top + 1) / 2 ** int(high).bit_length())
            offset = np.minimum(gain / 2 - 0.5, 0)
        else:
            shares = [0, _OUTLIERS, 1 - _OUTLIERS, 1]
            ends = np.quantile(frames.astype(float), shares, 0 if may_be_table else None)
            low, high = np.where(ends[2] > ends[1], ends[1:3], ends[::3])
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


def _has_small_columns(rows: Array) -> bool:
    """That one scale would flatten. A flat image has a few too, at its edges."""
    spans = rows.max(0).astype(float) - rows.min(0)
    small = spans[spans > 0] < _SMALL_SPAN * float(rows.max())
    return bool(small.any() and (len(spans) <= _WIDEST_TABLE or small.mean() >= _MANY_COLUMNS))
