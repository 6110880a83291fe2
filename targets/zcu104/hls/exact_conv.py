"""Convolution of whole numbers at the speed of floats, and without their error."""

from __future__ import annotations

import numpy as np
from scipy import fft

from orbitalc.graph import Array
from orbitalc.ops import Window

# Below this, the error of an FFT in float64 stays far under a half.
_EXACT_BOUND, _PIECE_BITS = 2**44, 8
_MOST_DIRECT_TAPS = 16


def exact_conv(x: Array, weights: Array, window: Window, bound: int) -> Array:
    """Trials x steps x channels, with weights of taps x groups x inputs x outputs of a group.

    No sum can pass `bound`.
    """
    if bound >= _EXACT_BOUND:
        high = exact_conv(x >> _PIECE_BITS, weights, window, bound >> _PIECE_BITS)
        return (high << _PIECE_BITS) + _rounded(x & (1 << _PIECE_BITS) - 1, weights, window)
    return _rounded(x, weights, window)


def _rounded(x: Array, weights: Array, window: Window) -> Array:
    trials, steps, outputs = *x.shape[:2], window.output(x.shape[1])
    grouped = x.reshape(trials, steps, *weights.shape[1:3]).transpose(1, 2, 0, 3).astype(float)
    kept = slice(0, (outputs - 1) * window.stride + 1, window.stride)
    if min(window.taps, outputs) <= _MOST_DIRECT_TAPS:
        sums = sum(
            grouped[tap * window.dilation :][kept] @ kernel
            for tap, kernel in enumerate(weights.astype(float))
        )
    else:
        length, spread = fft.next_fast_len(steps, True), np.zeros((window.span, *weights.shape[1:]))
        spread[:: window.dilation] = weights
        spectra = fft.rfft(grouped, length, 0) @ fft.rfft(spread, length, 0).conj()
        sums = fft.irfft(spectra, length, 0)[kept]
    whole: Array = np.rint(sums).transpose(2, 0, 1, 3).astype(np.int64, order="C")
    return whole.reshape(trials, outputs, -1)
