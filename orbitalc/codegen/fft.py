"""Straight-line programs for fast convolution, derived from one real FFT.

A block of correlation is `F^T D F x`: F is the FFT, D multiplies each frequency by the kernel's
spectrum, and the inverse transform is the FFT's own program run backwards. Every instruction has
the form `a + ratio * b`, one fused multiply-add; the factors this leaves out move into D.
"""

from __future__ import annotations

import cmath
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Generic, TypeVar

import numpy as np

from orbitalc.graph import Array
from orbitalc.loops.nest import Expr

T = TypeVar("T")
_ROUNDING = 1e-12


@dataclass(frozen=True)
class _Scaled(Generic[T]):
    factor: float
    value: T


def _sum(
    terms: Sequence[tuple[float, _Scaled[T] | None]], emit: Callable[[T, float, T], T]
) -> _Scaled[T] | None:
    """A weighted sum, where None is zero. `emit(a, ratio, b)` makes one instruction."""
    live = [_Scaled(c * x.factor, x.value) for c, x in terms if x and abs(c) > _ROUNDING]
    if not live:
        return None
    # Leading with a factor of 1 keeps factors from piling up.
    first, *rest = sorted(
        live, key=lambda x: (abs(abs(x.factor) - 1) > _ROUNDING, -abs(x.factor), -x.factor)
    )
    total = first.value
    for term in rest:
        total = emit(total, round(term.factor / first.factor, 14), term.value)
    return _Scaled(first.factor, total)


def _instruction(a: Expr, ratio: float, b: Expr) -> Expr:
    return a + b if ratio == 1 else a - b if ratio == -1 else a + b * ratio


_Real = _Scaled[int] | None
_Complex = tuple[_Real, _Real]


class Transform:
    """A real FFT of `size` samples into planes, in groups of `width` that D mixes.

    Width 2 keeps each frequency as a real and an imaginary plane: four products. Width 1 adds a
    plane for their sum, and needs three.
    """

    def __init__(self, size: int, width: int) -> None:
        self.size, self.width = size, width
        self._tape: dict[tuple[int, float, int], int] = {}
        first, *middle, last = self._spectrum(list(range(size)))
        planes = [first[0], last[0]]
        for real, imaginary in middle:
            planes += [real, imaginary, self._sum((1, real), (1, imaginary))][: 4 - width]
        self._planes = [plane for plane in planes if plane]
        # Even and odd frequencies share no arithmetic, only the samples.
        frequencies = [0, size // 2, *np.repeat(range(1, size // 2), 4 - width).tolist()]
        self.is_odd = [frequency % 2 == 1 for frequency in frequencies]
        self.planes, self.instructions = len(self._planes), len(self._tape)

    def forward(self, samples: Sequence[Expr]) -> list[Expr]:
        values = list(samples)
        for a, ratio, b in self._tape:
            values.append(_instruction(values[a], ratio, values[b]))
        return [values[plane.value] for plane in self._planes]

    def inverse(self, planes: Sequence[Expr], count: int) -> list[Expr]:
        """The first `count` samples of the correlation."""
        sums = {ours.value: _Scaled(1.0, x) for ours, x in zip(self._planes, planes, strict=True)}
        for (a, ratio, b), result in reversed(self._tape.items()):
            for source, factor in ((a, 1.0), (b, ratio)):
                terms = [(1.0, sums.get(source)), (factor, sums.get(result))]
                if total := _sum(terms, _instruction):
                    sums[source] = total
        outputs = [sums[-sample % self.size] for sample in range(count)]
        return [y.value if y.factor == 1 else y.value * y.factor for y in outputs]

    def kernel(self, taps: Array) -> Array:
        """D for kernels on the last axis, as ... x groups x width x width."""
        basis, length = self._kernel_basis, taps.shape[-1]
        blocks: Array = taps.reshape(-1, length) @ basis[:length].reshape(length, -1)
        return blocks.reshape(*taps.shape[:-1], *basis.shape[1:])

    @cached_property
    def _kernel_basis(self) -> Array:
        """D for each single tap. Training asks for new kernels at every step."""
        taps = np.eye(self.size)
        spectrum = np.fft.rfft(taps) * (2 / self.size)
        real, imaginary = spectrum.real[..., 1:-1], spectrum.imag[..., 1:-1]
        first, last = spectrum.real[..., :1] / 2, spectrum.real[..., -1:] / 2
        if self.width == 1:
            ends, middle = [first, last], [real - imaginary, -real - imaginary, imaginary]
        else:
            ends, middle = [first, 0 * first, 0 * last, last], [real, imaginary, imaginary, -real]
        blocks = np.concatenate([*ends, np.stack(middle, -1).reshape(*taps.shape[:-1], -1)], -1)
        factors = np.array([plane.factor for plane in self._planes]).reshape(-1, self.width)
        blocks = blocks.reshape(*taps.shape[:-1], -1, self.width, self.width)
        return blocks * factors[:, :, None] * factors[:, None, :]

    def _sum(self, *terms: tuple[float, _Real]) -> _Real:
        def emit(a: int, ratio: float, b: int) -> int:
            return self._tape.setdefault((a, ratio, b), self.size + len(self._tape))

        return _sum(terms, emit)

    def _mix(self, *terms: tuple[complex, _Complex]) -> _Complex:
        real = [t for c, (re, im) in terms for t in ((c.real, re), (-c.imag, im))]
        imaginary = [t for c, (re, im) in terms for t in ((c.real, im), (c.imag, re))]
        return self._sum(*real), self._sum(*imaginary)

    def _spectrum(self, samples: list[int]) -> list[_Complex]:
        """Frequencies 0 to n / 2, by decimation in time."""
        count = len(samples)
        if count == 1:
            return [(_Scaled(1.0, samples[0]), None)]
        radix = next(radix for radix in (4, 2, 3) if count % radix == 0)
        parts = [self._spectrum(samples[start::radix]) for start in range(radix)]
        spectrum: dict[int, _Complex] = {}
        for low, column in enumerate(zip(*parts, strict=True)):
            turned = [self._mix((_root(low * j, count), x)) for j, x in enumerate(column)]
            for high, butterfly in enumerate(self._butterflies(turned)):
                frequency = low + high * count // radix
                if 2 * frequency <= count:
                    spectrum[frequency] = butterfly()
                elif 0 < 2 * low * radix < count:  # its mirror image comes from no other column
                    real, imaginary = butterfly()
                    spectrum[count - frequency] = real, self._sum((-1, imaginary))
        return [spectrum[frequency] for frequency in range(count // 2 + 1)]

    def _butterflies(self, x: list[_Complex]) -> list[Callable[[], _Complex]]:
        """A small DFT whose outputs are made on demand. The tape shares their common sums."""
        mix = self._mix

        def output(k: int) -> _Complex:
            if len(x) == 2:
                return mix((1, x[0]), (_root(k, 2), x[1]))
            if len(x) == 4:
                even, odd = (mix((1, x[j]), (_root(k, 2), x[j + 2])) for j in (0, 1))
                return mix((1, even), (_root(k, 4), odd))
            base = mix((1, x[0]), (round(_root(k, 3).real, 12), mix((1, x[1]), (1, x[2]))))
            return mix((1, base), (1j * _root(k, 3).imag, mix((1, x[1]), (-1, x[2]))))

        return [partial(output, k) for k in range(len(x))]


def _root(power: int, order: int) -> complex:
    return cmath.exp(-2j * cmath.pi * power / order)


@cache
def transform(size: int, width: int) -> Transform:
    return Transform(size, width)
