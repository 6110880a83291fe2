"""New trials from old ones, by changes that leave a trial's class alone."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orbitalc.graph import Array
from orbitalc.training.examples import Examples

_SEGMENTS = 4
_SHIFT_SHARE = 0.05
# Standard deviations: of the log gain of a trial and of an electrode, and of the leak between them.
_TRIAL_GAIN, _ELECTRODE_GAIN, _LEAK = 0.2, 0.2, 0.15
_FURTHER_LEAK = 0.4
_NOISE_PER_ELECTRODE = 0.0015
_NOISE_TRIALS = 4


def sensor_noise(electrodes: int) -> float:
    """The variance of white noise that a decoder should ignore, as a share of the signal's.

    More electrodes average more of it away, and allow mixtures that cancel nearly all of the
    signal. Those fit a few trials well, and a tiny change to each sample upsets them.
    """
    return _NOISE_PER_ELECTRODE * electrodes


@dataclass(frozen=True)
class _Layout:
    """Sees trials of any shape as electrodes x samples. Time is their longest axis."""

    shape: tuple[int, ...]

    @property
    def time(self) -> int:
        return len(self.shape) - int(np.argmax(self.shape[::-1]))

    def planar(self, trials: Array) -> Array:
        return np.moveaxis(trials, self.time, -1).reshape(len(trials), -1, max(self.shape))

    def restored(self, planes: Array) -> Array:
        others = np.delete(self.shape, self.time - 1).tolist()
        trials = planes.reshape(len(planes), *others, -1)
        return np.ascontiguousarray(np.moveaxis(trials, -1, self.time))


class Augmenter:
    """Splices trials of one class, and varies gains, crosstalk and noise as a new session would.

    Band power also survives a shift in time and a change of sign. A `phase_locked` response
    survives neither.
    """

    def __init__(self, examples: Examples, phase_locked: bool, random: np.random.Generator) -> None:
        self.layout = _Layout(examples.trials.shape[1:])
        self.planes, self.labels = self.layout.planar(examples.trials), examples.labels
        self.phase_locked, self.random = phase_locked, random
        # Imported models take any unit and offset, so all changes are relative to these.
        self.centre = self.planes.mean((0, 2))[:, None]
        self.spread = self.planes.std((0, 2))[:, None]
        self.by_class, self.counts = np.argsort(self.labels), np.bincount(self.labels)

    def __call__(self, rows: Array) -> Array:
        """One new trial for each of these examples, of the same class."""
        planes = self._mixed(self._spliced(self.labels[rows]), self._mixing(len(rows)))
        for trial in planes:
            start = self.random.integers(len(self._noise) - trial.size)
            trial += self.spread * self._noise[start : start + trial.size].reshape(trial.shape)
        return self.layout.restored(planes)

    def blended(self, rows: Array) -> Array:
        """Trials from much further afield, for a teacher to answer. Their class only dominates.

        Each takes in up to half of its power from another, and its electrodes leak more.
        """
        planes = self._spliced(self.labels[rows]) - self.centre
        angles = self.random.uniform(0, np.pi / 4, (len(rows), 1, 1)).astype(np.float32)
        planes = np.cos(angles) * planes + np.sin(angles) * np.roll(planes, 1, axis=0) + self.centre
        mixing = self._crosstalk(len(rows), _FURTHER_LEAK) @ self._mixing(len(rows))
        return self.layout.restored(self._mixed(planes, mixing))

    @cached_property
    def _noise(self) -> Array:
        """Each trial takes a stretch of this, since drawing its own would outlast the step."""
        noise = self.random.standard_normal(_NOISE_TRIALS * self.planes[0].size, np.float32)
        return noise * math.sqrt(sensor_noise(len(self.centre)))

    def _mixed(self, planes: Array, mixing: Array) -> Array:
        mixing = mixing.astype(np.float32)
        planes = mixing @ planes
        planes += self.centre - mixing @ self.centre
        return planes

    def _spliced(self, labels: Array) -> Array:
        samples = self.planes.shape[2]
        edges = np.linspace(0, samples, _SEGMENTS + 1).astype(int)
        first, counts = (self.counts.cumsum() - self.counts)[labels], self.counts[labels]
        donors = self.by_class[first + self.random.integers(counts, size=(_SEGMENTS, len(labels)))]
        reach = 0 if self.phase_locked else int(samples * _SHIFT_SHARE)
        spliced = np.empty((len(labels), *self.planes.shape[1:]), np.float32)
        for rows, start, stop in zip(donors, edges, edges[1:], strict=False):
            spliced[..., start:stop] = self.planes[rows, :, start:stop]
        for trial in spliced if reach else ():
            trial[:] = np.roll(trial, self.random.integers(-reach, reach + 1), axis=1)
        return spliced

    def _mixing(self, count: int) -> Array:
        electrodes, normal = len(self.centre), self.random.standard_normal
        gains = _TRIAL_GAIN * normal((count, 1, 1)) + _ELECTRODE_GAIN * normal(
            (count, 1, electrodes)
        )
        signs = 1 if self.phase_locked else self.random.choice([-1, 1], (count, 1, 1))
        mixing: Array = self._crosstalk(count, _LEAK) * np.exp(gains) * signs
        return mixing

    def _crosstalk(self, count: int, leak: float) -> Array:
        electrodes = len(self.centre)
        ratios = self.spread / np.where(self.spread > 0, self.spread, np.inf).T
        noise = self.random.standard_normal((count, electrodes, electrodes))
        crosstalk: Array = np.eye(electrodes) + leak / math.sqrt(electrodes) * noise * ratios
        return crosstalk
