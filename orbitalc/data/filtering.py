"""The zero-phase Butterworth band-pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from orbitalc.data.batch import Array
from orbitalc.data.trials import Band

_ORDER = 4


@dataclass(frozen=True, eq=False)
class Filter:
    """Runs over a trial forwards and then backwards, as `scipy.signal.sosfiltfilt` does."""

    sections: Array  # one row of b0, b1, b2, 1, a1, a2 for each second-order section
    padding: int  # samples of odd extension at each end

    @classmethod
    def design(cls, band: Band, sfreq: float, samples: int) -> Filter | None:
        """An edge at 0 or at infinity is left out. With neither edge, there is no filter."""
        edges = [edge for edge in band if 0 < edge < math.inf]
        if not edges:
            return None
        from scipy.signal import butter

        kind = "bandpass" if len(edges) == 2 else "highpass" if band[0] else "lowpass"
        sections = butter(_ORDER, np.squeeze(edges), kind, fs=sfreq, output="sos")
        return cls(sections, min(3 * (2 * len(sections) + 1), samples - 1))

    def __call__(self, signals: Array) -> Array:
        from scipy.signal import sosfiltfilt

        return sosfiltfilt(self.sections, signals, padlen=self.padding)


def overlap(first: Band, second: Band) -> Band:
    return max(first[0], second[0]), min(first[1], second[1])


def remaining(wanted: Band, done: Band) -> Band:
    """The edges of `wanted` that a source filtered to `done` still needs."""
    # FIF files hold edges as float32.
    low = wanted[0] if wanted[0] > done[0] * (1 + 1e-6) else 0.0
    high = wanted[1] if wanted[1] < done[1] * (1 - 1e-6) else math.inf
    return low, high
