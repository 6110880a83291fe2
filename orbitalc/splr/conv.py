"""The hidden layer for images: sparse filters shared by all positions, then OR-pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import FLOAT32, Array, Constant
from orbitalc.ops import Conv, Pool, Window
from orbitalc.ops.term import Term
from orbitalc.splr.layer import HiddenLayer
from orbitalc.splr.settings import MOST_UNITS, Settings

# Strokes are best seen by filters that seldom fire, and textures by those that often do.
_SPREAD = 2.5


@dataclass(frozen=True)
class Image:
    rows: int
    columns: int
    channels: int
    channels_first: bool

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Image:
        """Of three axes, the shorter of the first and the last holds the channels."""
        if len(shape) == 1 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:
            return cls(side, side, 1, False)
        if len(shape) == 2:
            return cls(shape[0], shape[1], 1, False)
        if len(shape) != 3:
            raise InputError(
                f"the conv layer takes images, and a frame of shape {shape} is not one; "
                "reshape the frames, or use the dense layer"
            )
        first = shape[0] < shape[2]
        rows, columns, channels = (*shape[1:], shape[0]) if first else shape
        return cls(rows, columns, channels, first)

    def channels_last(self, frames: Array) -> Array:
        if self.channels_first:
            return np.moveaxis(frames.reshape(-1, self.channels, self.rows, self.columns), 1, -1)
        return frames.reshape(-1, self.rows, self.columns, self.channels)


@dataclass(frozen=True, eq=False)
class ConvLayer(HiddenLayer):
    """A filter adds the first half of its taps and subtracts the rest.

    `pattern` is filters x taps, of places in a window of rows x columns x channels. A unit is 1 if
    its filter reaches its threshold anywhere in its block. Units go by block, then by filter.
    """

    @classmethod
    def fit(
        cls, settings: Settings, shape: tuple[int, ...], levels: Array, random: np.random.Generator
    ) -> ConvLayer:
        """Each filter fires at a share of the positions in these frames, near `density`."""
        places = settings.window**2 * Image.of(shape).channels
        if places < settings.taps:
            raise InputError(f"a window of {places} values has no room for {settings.taps} taps")
        pattern = random.random((settings.filters, places)).argsort(1)[:, : settings.taps]
        sums = cls(settings, shape, pattern, np.zeros(settings.filters))._sums(levels)
        shares = settings.density * np.geomspace(1 / _SPREAD, _SPREAD, settings.filters)
        pairs = zip(sums, shares.clip(0, 1), strict=True)
        quantiles = [np.quantile(one, 1 - share, method="lower") for one, share in pairs]
        return cls(settings, shape, pattern, np.array(quantiles) + 1)

    def __post_init__(self) -> None:
        image, settings = self.image, self.settings
        if min(self.blocks) < 1:
            raise InputError(
                f"an image of {image.rows} x {image.columns} is too small for a window of "
                f"{settings.window} and a pool of {settings.pool}; choose smaller ones"
            )
        if self.units > MOST_UNITS:
            raise InputError(
                f"that makes {self.units:,} hidden units, and the limit is {MOST_UNITS:,}; "
                "choose fewer filters or a larger pool"
            )
        sizes = (*self.pattern.shape, len(self.thresholds))
        inside = np.isin(self.pattern, range(math.prod(self._window))).all()
        if sizes != (settings.filters, settings.taps, settings.filters) or not inside:
            raise InputError("the hidden layer does not have the size of its settings")

    @property
    def image(self) -> Image:
        return Image.of(self.shape)

    @property
    def blocks(self) -> tuple[int, int]:
        """Down and across. Positions that fill no block are left out."""
        image, edge, pool = self.image, self.settings.window - 1, self.settings.pool
        return (image.rows - edge) // pool, (image.columns - edge) // pool

    @property
    def units(self) -> int:
        return math.prod(self.blocks) * self.settings.filters

    @property
    def _window(self) -> tuple[int, int, int]:
        return self.settings.window, self.settings.window, self.image.channels

    def _sums(self, levels: Array) -> Iterator[Array]:
        """For each filter, rows x columns x frames."""
        planes = self.image.channels_last(levels).transpose(3, 1, 2, 0).astype(np.int16, order="C")
        rows, columns = (count * self.settings.pool for count in self.blocks)
        for places in self.pattern:
            taps = [
                planes[channel, row : row + rows, column : column + columns]
                for row, column, channel in zip(
                    *np.unravel_index(places, self._window), strict=True
                )
            ]
            half = len(taps) // 2
            total = taps[0] - taps[half]
            for added, subtracted in zip(taps[1:half], taps[half + 1 :], strict=True):
                total += added
                total -= subtracted
            yield total

    def __call__(self, levels: Array) -> Array:
        (down, across), pool = self.blocks, self.settings.pool
        peaks = [
            sums.reshape(down, pool, -1).max(1).reshape(down * across, pool, -1).max(1)
            for sums in self._sums(levels)
        ]
        bits: Array = np.stack(peaks, 1) >= self.thresholds.astype(np.int16)[:, None]
        return bits.reshape(self.units, -1).T

    def excess(self, levels: Term) -> Term:
        """Each block's highest sum less its threshold."""
        image, (filters, taps), pool = self.image, self.pattern.shape, self.settings.pool
        if image.channels_first:
            x = levels.reshaped(image.channels, image.rows, image.columns)
        else:
            x = levels.reshaped(image.rows, image.columns, image.channels).rearranged([2, 0, 1])
        kernels = np.zeros((filters, math.prod(self._window)), FLOAT32)
        np.put_along_axis(kernels, self.pattern, np.repeat([1, -1], taps // 2), 1)
        planes = np.moveaxis(kernels.reshape(filters, *self._window), -1, 1).copy()
        weight = Constant(planes, "hidden.weight", "fixed")
        bias = Constant(-self.thresholds.astype(FLOAT32), "hidden.bias", "fixed")
        window, block = Window(self.settings.window), Window(pool, pool)
        sums = Term(Conv(window, window)(x.node, weight, bias, name="hidden"))
        peaks = sums.then(Pool(block, block, average=False))
        return peaks.rearranged([1, 2, 0]).reshaped(self.units)
