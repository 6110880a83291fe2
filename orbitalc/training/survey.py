"""What tells the classes apart, measured on the fitting trials before any gradient step.

A few dozen trials cannot teach a network a narrow filter from random weights, but they are enough
to show which bands and which mixtures of electrodes differ in power.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from orbitalc.data.rows import by_chunks
from orbitalc.graph import Array
from orbitalc.training.augmentation import sensor_noise
from orbitalc.training.examples import Examples

_MOST_TRIALS = 512
_SHUFFLES, _SIGNIFICANT_DEVIATIONS = 200, 5.0
_SHRINKAGE = 0.1
_TAPERED_SHARE = 0.05
# A band this much weaker than the strongest holds only what the band-pass left behind.
_FAINTEST_BAND = 1e-3
_WIDE_BAND_FACTOR = 4
# The variance that another day adds to a log power, however steady it is among these trials.
_DRIFT = 0.25
# Two classes are confused e times less often for each so much of squared distance between them.
_DISTANCE_SCALE = 12.0


@dataclass(frozen=True, eq=False)
class Rhythms:
    """Band-pass kernels, best first, each with two spatial filters. All have unit length."""

    kernels: Array  # bands x taps
    mixings: Array  # bands x 2 x electrodes


def is_phase_locked(examples: Examples, random: np.random.Generator) -> bool:
    """Whether the classes' average waveforms differ by more than shuffled labels explain."""
    examples = examples.sample(_MOST_TRIALS, random)
    flat = examples.trials.reshape(len(examples), -1)
    flat = flat - flat.mean(0)
    flat /= np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), np.finfo(np.float32).tiny)
    likeness, members = flat @ flat.T, _class_members(examples.labels)
    members = members / np.sqrt(members.sum(0))

    def separation(rows: Array) -> float:
        return float((likeness @ rows * rows).sum())

    chance = [separation(random.permutation(members)) for _ in range(_SHUFFLES)]
    return bool(separation(members) > np.mean(chance) + _SIGNIFICANT_DEVIATIONS * np.std(chance))


def find_rhythms(examples: Examples, taps: int, count: int, random: np.random.Generator) -> Rhythms:
    """`count` bands with little overlap, each for the classes that those before it confuse."""
    examples = examples.sample(_MOST_TRIALS, random)
    samples = examples.trials.shape[-1]
    from_edge = np.minimum(np.arange(samples), np.arange(samples)[::-1]) / samples
    taper = np.square(np.sin(np.minimum(from_edge / _TAPERED_SHARE, 1) * np.pi / 2))
    spectra = by_chunks(lambda x: np.fft.rfft(x * taper).astype(np.complex64), examples.trials)
    kernels = np.concatenate([_bank(taps, taps), _bank(taps // _WIDE_BAND_FACTOR, taps)])
    gains = np.square(np.abs(np.fft.rfft(kernels, samples)))
    gains /= gains.sum(1, keepdims=True)
    power = np.square(np.abs(spectra))
    strength = gains @ power.mean((0, 1))
    audible = strength >= _FAINTEST_BAND * strength.max()
    kernels, gains = kernels[audible], gains[audible]

    # Loud trials would otherwise own the covariances.
    loudness = power.mean(1) @ (gains.T @ (1 / np.maximum(strength[audible], 1e-30)))
    spectra /= np.sqrt(np.maximum(loudness / len(gains), 1e-12))[:, None, None]
    members = _class_members(examples.labels)
    noise = sensor_noise(spectra.shape[1]) * float(power.mean()) + 1e-20
    contrasts = [_contrast(spectra, gain, members, noise) for gain in gains]
    places, mixings = (np.array(part) for part in zip(*contrasts, strict=True))
    bands, filters = _covering(places, gains, count)
    return Rhythms(kernels[bands], mixings[bands[:, None], filters])


def _covering(places: Array, gains: Array, count: int) -> tuple[Array, Array]:
    """Bands, and two filters of each, that in turn spare most confusion between pairs of classes.

    `places` is bands x filters x classes. Ranked one by one, the bands would all serve the class
    that stands out most, and pruning could not keep one for each class.
    """
    first, second = np.triu_indices(places.shape[2], 1)
    unit_gains = gains / np.linalg.norm(gains, axis=1, keepdims=True)
    fresh, apart, bands, filters = np.ones(len(gains)), np.zeros(len(first)), [], []

    def added(band: int) -> Array:
        squares: Array = np.square(places[band][:, first] - places[band][:, second]) + 1e-12
        return squares * (fresh[band] / _DISTANCE_SCALE)

    for _ in range(count):
        confusion = np.exp(apart.min(initial=np.inf) - apart)
        spared = np.array([-np.expm1(-added(band)) @ confusion for band in range(len(gains))])
        bands.append(band := int(spared.max(1).argmax()))
        filters.append(np.argsort(-spared[band], kind="stable")[:2])
        apart += added(band)[filters[-1][0]]
        fresh *= np.maximum(1 - unit_gains @ unit_gains[band], 1e-3)
    return np.array(bands), np.array(filters)


def _bank(length: int, taps: int) -> Array:
    """Windowed cosines of `length` samples, centred in `taps`, a quarter of a bin apart."""
    length = max(length, 1)
    frequencies = np.arange(2 * length + 1) / (4 * length)
    waves = np.cos(2 * np.pi * np.outer(frequencies, np.arange(length) - length // 2))
    waves *= np.hanning(length + 2)[1:-1]
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    ahead = (taps - length) // 2
    return np.pad(waves, ((0, 0), (ahead, taps - length - ahead)))


def _contrast(spectra: Array, gain: Array, members: Array, noise: float) -> tuple[Array, Array]:
    """Common spatial patterns of one band, two for each class against the rest.

    Ahead of them comes each class's mean log power behind each, in standard deviations. `noise` is
    the power of white noise on every electrode, which drowns a faint band or mixture.
    """
    inside = gain > 0.02 * gain.max()
    band = spectra[..., inside] * np.sqrt(gain[inside], dtype=np.float32)
    band = np.concatenate([band.real, band.imag], axis=2)
    covariances = band @ band.swapaxes(1, 2)
    electrodes, pooled = band.shape[1], covariances.mean(0, dtype=float)
    ridge = _SHRINKAGE * np.trace(pooled) / electrodes + noise
    whitening = np.linalg.inv(np.linalg.cholesky(pooled + ridge * np.eye(electrodes)))
    others = 1 - members
    signs = members / members.sum(0) - others / np.maximum(others.sum(0), 1)
    differences = np.tensordot(signs.T.astype(np.float32), covariances, 1)
    _, vectors = np.linalg.eigh(whitening @ differences @ whitening.T)
    filters = (vectors.swapaxes(1, 2) @ whitening)[:, -2:].reshape(-1, electrodes)
    filters /= np.linalg.norm(filters, axis=1, keepdims=True)

    levels = np.log(np.square(filters.astype(np.float32) @ band).sum(2) + noise)
    means = members.T @ levels / members.sum(0)[:, None]
    spreads = np.sqrt((levels - members @ means).var(0) + _DRIFT)
    return (means / spreads).T, filters


def _class_members(labels: Array) -> Array:
    return (labels[:, None] == np.unique(labels)).astype(float)
