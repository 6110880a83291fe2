"""Simulated motor imagery in the shape of BCI Competition IV 2a. Nobody's brain made it.

Point sources under the scalp carry 1/f background and mu and beta rhythms. Imagining a movement
weakens the rhythms over that limb's cortex, by an amount that varies between trials and subjects.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from orbitalc.data.batch import Array
from orbitalc.data.trials import Trials
from orbitalc.errors import InputError

SUBJECTS = 9
_SFREQ, _TMIN, _SAMPLES, _SESSION_TRIALS = 250.0, -0.5, 1125, 288
_CLASSES = ("left_hand", "right_hand", "feet", "tongue")
# Rows from the front, one electrode spacing apart.
_MONTAGE = (
    ("Fz",),
    ("FC3", "FC1", "FCz", "FC2", "FC4"),
    ("C5", "C3", "C1", "Cz", "C2", "C4", "C6"),
    ("CP3", "CP1", "CPz", "CP2", "CP4"),
    ("P1", "Pz", "P2"),
    ("POz",),
)
# In spacings to the right of Cz and in front of it.
_POSITIONS = np.array(
    [(at - len(row) // 2, 2 - back) for back, row in enumerate(_MONTAGE) for at in range(len(row))]
)
# Left hand, right hand, feet, and the tongue in each hemisphere.
_MOTOR_SOURCES = np.array([(2.0, 0.0), (-2.0, 0.0), (0.0, 0.0), (3.2, 0.5), (-3.2, 0.5)])
# How strongly each class engages each of those sources.
_ENGAGEMENT = np.array(
    [
        (1.0, 0.3, -0.1, 0.1, 0.0),
        (0.3, 1.0, -0.1, 0.0, 0.1),
        (-0.15, -0.15, 1.0, 0.0, 0.0),
        (-0.15, -0.15, 0.0, 0.8, 0.8),
    ]
)
# The share of a rhythm's amplitude that imagery removes, for each subject.
_DEPTHS = (0.53, 0.48, 0.68, 0.52, 0.50, 0.51, 0.60, 0.64, 0.58)
# The share of trials in which the subject imagines nothing.
_LAPSES = 0.15
_BACKGROUND_SOURCES = 28
# A drift of 1 moves the cap by one spacing, and each electrode's gain by about this share.
_CONTACT_DRIFT = 0.15
_TIMES = _TMIN + np.arange(_SAMPLES) / _SFREQ
_FREQUENCIES = np.fft.rfftfreq(_SAMPLES, 1 / _SFREQ)


def read_simulated(spec: str) -> Trials:
    """`sim` is subject 1, `sim:N` is subject N, and `sim:N:D` adds a drift to the second day."""
    name = spec.partition(":")[2] if ":" in spec else "1"
    number, colon, drift = name.partition(":")
    if number not in map(str, range(1, SUBJECTS + 1)):
        raise InputError(f"there is no {spec}; the subjects are sim:1 to sim:{SUBJECTS}")
    if colon and not re.fullmatch(r"[0-3](\.[0-9]+)?", drift):
        raise InputError(f"there is no {spec}; the drift is a number from 0 to below 4")
    signals, classes = _simulate(int(number), float(drift or 0))
    return Trials(
        f"sim:{name} (simulated)",
        signals,
        np.arange(len(signals)) >= _SESSION_TRIALS,
        np.array(_CLASSES)[classes],
        {name: name for name in _CLASSES},
        _SFREQ,
        "uV",
        tuple(name for row in _MONTAGE for name in row),
        _TMIN,
        simulated=True,
    )


@dataclass(frozen=True)
class _Subject:
    motor: Array
    background: Array
    mu_hz: float
    beta_hz: float
    depth: float


@lru_cache(maxsize=1)
def _simulate(number: int, drift: float) -> tuple[Array, Array]:
    # NumPy promises that RandomState's streams never change, so neither does this data.
    random = np.random.RandomState(number)
    subject = _Subject(
        _MOTOR_SOURCES + random.normal(0, 0.2, _MOTOR_SOURCES.shape),
        random.uniform((-4, -4), (4, 3), (_BACKGROUND_SOURCES, 2)),
        random.uniform(9.5, 12),
        random.uniform(19, 25),
        _DEPTHS[number - 1],
    )
    # A stream of its own leaves the brain's activity the same, whatever the drift.
    drifting = np.random.RandomState([number, 1])
    angle = drifting.uniform(0, 2 * np.pi)
    direction = np.array([np.cos(angle), np.sin(angle)])
    contact_drift = drifting.lognormal(0, _CONTACT_DRIFT, (len(_POSITIONS), 1))
    signals = np.empty((2, _SESSION_TRIALS, len(_POSITIONS), _SAMPLES), np.float32)
    classes = np.array([random.permutation(_SESSION_TRIALS) % len(_CLASSES) for _ in signals])
    for session, labels, slip in zip(signals, classes, (0, drift), strict=True):
        # The cap sits a little differently each day, and so does each electrode's contact.
        cap = _POSITIONS + random.normal(0, 0.06, 2) + slip * direction
        contact = random.lognormal(0, 0.04, (len(cap), 1)) * contact_drift**slip
        for trial, label in zip(session, labels, strict=True):
            trial[:] = contact * _trial(subject, cap, label, random)
    signals.flags.writeable = False  # every caller shares it
    return signals.reshape(-1, *signals.shape[2:]), classes.ravel()


def _trial(subject: _Subject, cap: Array, label: int, random: np.random.RandomState) -> Array:
    pink = 1 / np.sqrt(np.maximum(_FREQUENCIES, 1.0)) / np.hypot(1, _FREQUENCIES / 30)
    background = 8 * _noise(pink, _BACKGROUND_SOURCES, random)
    alpha = 7 * random.lognormal(0, 0.3) * _noise(_peak(subject.mu_hz - 0.7, 1.0), 1, random)
    return (
        _conduction(cap, subject.background, 1.8) @ background
        + _conduction(cap, subject.motor, 1.3) @ _rhythms(subject, label, random)
        + _conduction(cap, np.array([(0.0, -4.0)]), 2.5) @ alpha
        + _artefacts(cap, random)
        + random.normal(0, 1.0, (len(cap), _SAMPLES))
    )


def _rhythms(subject: _Subject, label: int, random: np.random.RandomState) -> Array:
    count = len(subject.motor)
    spectrum = _peak(subject.mu_hz, 1.0) + 0.4 * _peak(subject.beta_hz, 2.5)
    resting = 6 * random.lognormal(0, 0.12, (count, 1)) * _noise(spectrum, count, random)
    onset = 1 / (1 + np.exp(-(_TIMES - random.uniform(0.3, 0.7)) / 0.12))
    depth = subject.depth * np.clip(random.normal(1, 0.3), 0, 1.4) * (random.uniform() > _LAPSES)
    return resting * (1 - depth * _ENGAGEMENT[label][:, None] * onset)


def _artefacts(cap: Array, random: np.random.RandomState) -> Array:
    """Slow drift and mains hum in every trial; a blink or a clenched jaw in some."""
    drift = random.normal(0, 6, (len(cap), 1)) + random.normal(0, 1.5, (len(cap), 1)) * _TIMES
    total = drift + np.sin(2 * np.pi * (50 * _TIMES + random.uniform()))
    if random.uniform() < 0.15:
        blink = 250 * np.exp(-(((_TIMES - random.choice(_TIMES)) / 0.09) ** 2))
        total += _conduction(cap, np.array([(0.0, 4.5)]), 2.5) * blink
    if random.uniform() < 0.08:
        burst = 40 * np.exp(-(((_TIMES - random.choice(_TIMES)) / 0.3) ** 2))
        muscle = burst * _noise(_peak(60, 25), 1, random)
        total += _conduction(cap, np.array([(random.choice((-4.5, 4.5)), 0.5)]), 1.5) * muscle
    return total


def _conduction(electrodes: Array, sources: Array, depth: float) -> Array:
    """How much of each radial dipole reaches each electrode."""
    squared_distance = np.square(electrodes[:, None] - sources).sum(2)
    return (1 + squared_distance / depth**2) ** -1.5


def _peak(centre: float, width: float) -> Array:
    return np.exp(-0.5 * ((_FREQUENCIES - centre) / width) ** 2)


def _noise(amplitudes: Array, count: int, random: np.random.RandomState) -> Array:
    """Gaussian noise with this amplitude spectrum and a deviation of 1."""
    white = random.standard_normal((count, 2 * len(amplitudes))).view(complex)
    return np.fft.irfft(white * amplitudes, _SAMPLES) * _SAMPLES / (2 * np.linalg.norm(amplitudes))
