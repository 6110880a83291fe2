"""What happens to a trial before the network sees it: a band-pass, then scaling."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from orbitalc.data.batch import Array
from orbitalc.data.filtering import Filter, overlap, remaining
from orbitalc.data.rows import deviations_in_time, on_all_cores, rows_of
from orbitalc.data.trials import UNFILTERED, Band, Trials
from orbitalc.data.units import conversion
from orbitalc.errors import InputError

# Sessions differ by a factor of 2 or 3, and units by 1000.
_WILD_SCALE = 20
# A source may lack this share of the model's band, as with an amplifier's own filters.
_MISSING_BAND = 0.25
# An electrode is flat if it varies by no more than rounding leaves of its largest value.
_FLAT = 1e-9
_LEVEL_FRAMES = 32
_FEWEST_VALUES, _FEW_FRAMES, _WILD_FOR_FEW = 64, 8, 80


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """input = (filter(trial) - mean) * gain, for a trial in `unit`."""

    samples: int
    sfreq: float | None
    tmin: float | None
    unit: str | None
    electrodes: tuple[str, ...] | None
    band: Band
    filter: Filter | None
    mean: Array
    gain: Array  # 1 over each electrode's standard deviation, or 0 if it was flat in training
    usual_level: float  # of the training inputs; see `_level`

    @classmethod
    def fit(cls, training: Trials, band: Band | None) -> Preprocessing:
        """Filters to `band`, and scales each electrode of these trials to a deviation of 1."""
        training = training.as_electrodes_by_samples()
        _, electrodes, samples = training.signals.shape
        band = _checked_band(band, training)
        unscaled = cls(
            samples,
            training.sfreq,
            training.tmin,
            training.unit,
            training.electrodes,
            band,
            Filter.design(band, training.sfreq, samples) if training.sfreq else None,
            np.zeros(electrodes),
            np.ones(electrodes),
            1.0,
        )
        filtered = unscaled._filter_for(training)

        def moments(chunk: Array) -> Array:
            chunk = filtered(chunk)
            return np.stack([chunk.mean(2), chunk.var(2)])

        means, variances = np.concatenate(on_all_cores(moments, training.signals), axis=1)
        deviation = np.sqrt(variances.mean(0) + means.var(0))
        highest, lowest = training.signals.max(2), training.signals.min(2)
        live = (highest != lowest).any(0) & (deviation > _FLAT * np.abs(highest * 1.0).max(0))
        if not live.any():
            raise InputError(f"every electrode of {training.source} is flat")
        gain = np.divide(1, deviation, out=np.zeros(electrodes), where=live)
        level = _level(np.sqrt(variances) * gain)
        return replace(unscaled, mean=means.mean(0), gain=gain, usual_level=level)

    @classmethod
    def as_given(cls, training: Trials) -> Preprocessing:
        """Leaves these trials as they are, and holds later ones to their electrodes and scale."""
        fitted, signals = cls.fit(training, None), training.as_electrodes_by_samples().signals
        zeros = np.zeros_like(fitted.gain)
        level = _level(deviations_in_time(signals))
        return replace(fitted, mean=zeros, gain=zeros + 1, usual_level=level)

    def odd_electrodes(self, inputs: Array) -> list[str]:
        """Those that are dead, or wildly out of scale, in most of these network inputs."""
        deviations = deviations_in_time(inputs.reshape(-1, *self.shape))
        levels = np.median(deviations, axis=0) / self.usual_level
        odd = (self.gain > 0) & ((levels < 1 / _WILD_SCALE) | (levels > _WILD_SCALE))
        return [self.electrodes[at] if self.electrodes else str(at) for at in np.flatnonzero(odd)]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.gain), self.samples

    def apply(self, trials: Trials) -> Array:
        """The network's float32 inputs. Refuses trials that are not like the training trials."""
        trials = self._conformed(trials)
        inputs, filtered = np.empty(trials.signals.shape, np.float32), self._filter_for(trials)

        def scale(chunk: Array, result: Array) -> Array:
            scaled = (filtered(chunk) - self.mean[:, None]) * self.gain[:, None]
            with np.errstate(over="ignore"):  # `_check_scale` explains it better
                result[:] = scaled
            deviations: Array = scaled.std(2)
            return deviations

        deviations = np.concatenate(on_all_cores(scale, trials.signals, inputs))
        for split in trials.splits:
            self._check_scale(_level(deviations[split]) / self.usual_level, trials, split)
        return inputs

    def _filter_for(self, trials: Trials) -> Callable[[Array], Array]:
        """Give it a few trials at a time, so that float64 never holds them all."""
        needed, band_pass = remaining(self.band, trials.band), self.filter
        if self.sfreq and needed != self.band:
            band_pass = Filter.design(needed, self.sfreq, self.samples)
        factor = conversion(trials.unit, self.unit)

        def filtered(chunk: Array) -> Array:
            converted = np.multiply(chunk, factor, dtype=np.float64, order="C")
            return band_pass(converted) if band_pass and len(chunk) else converted

        return filtered

    def _conformed(self, trials: Trials) -> Trials:
        if self.sfreq and trials.sfreq and not same_rate(self.sfreq, trials.sfreq):
            raise InputError(
                f"{trials.source} has a sampling rate of {trials.sfreq:g} Hz, but the model was "
                f"trained at {self.sfreq:g} Hz; resample it"
            )
        found = trials.signals.shape
        if found == self.shape and len(self.gain) > 1:
            raise InputError(f"{trials.source} is one trial of shape {found}; give it as X[None]")
        if self.electrodes and trials.electrodes:
            trials = trials.with_electrodes(self.electrodes)
        trials = trials.as_electrodes_by_samples()
        if trials.signals.shape[1:] != self.shape:
            raise InputError(
                f"the model takes trials x {self.shape[0]} electrodes x {self.samples} samples, "
                f"but {trials.source} has the shape {found}"
            )
        self._check_start(trials)
        self._check_band(trials)
        return trials

    def _check_start(self, trials: Trials) -> None:
        if self.tmin is None or trials.tmin is None or self.sfreq is None:
            return
        if abs(self.tmin - trials.tmin) * self.sfreq > 1:
            raise InputError(
                f"the trials of {trials.source} start {trials.tmin:g} s after their event, but "
                f"the model's window starts at {self.tmin:g} s"
            )

    def _check_band(self, trials: Trials) -> None:
        if self.sfreq is None:
            return
        wanted = overlap(self.band, (0, self.sfreq / 2))
        low, high = overlap(wanted, trials.band)
        if high - low < (1 - _MISSING_BAND) * (wanted[1] - wanted[0]):
            raise InputError(
                f"{trials.source} is already filtered to {trials.band[0]:g} to "
                f"{trials.band[1]:g} Hz, but the model needs {wanted[0]:g} to {wanted[1]:g} Hz"
            )

    def _check_scale(self, ratio: float, trials: Trials, rows: Array) -> None:
        if 1 / _WILD_SCALE < ratio < _WILD_SCALE:
            return
        if ((signals := rows_of(trials.signals, rows)) == signals[..., :1]).all():
            raise InputError(f"every electrode of {trials.source} is flat")
        if self.unit is None:
            fix = "the model's unit is unknown, so rescale the data or train with --unit"
        elif trials.unit is None:
            fix = f"the model takes {self.unit}, so give the data's unit with --unit"
        else:
            fix = f"if its unit is not {trials.unit}, give the right one with --unit"
        raise InputError(
            f"the scale of {trials.source} is {ratio:.2g} times that of the training trials; {fix}"
        )


def level_of(frames: Array) -> float:
    """The mean magnitude, from frames spread over the batch."""
    return float(np.abs(frames[:: len(frames) // _LEVEL_FRAMES + 1].astype(float)).mean())


def require_level(frames: Array, usual: float | None, source: str) -> None:
    """A few frames may well be faint, and any number blank."""
    ratio = level_of(frames) / usual if usual and frames.size >= _FEWEST_VALUES else 0
    wild = _WILD_SCALE if len(frames) >= _FEW_FRAMES else _WILD_FOR_FEW
    if ratio and not 1 / wild < ratio < wild:
        raise InputError(
            f"the scale of {source} is {ratio:.2g} times that of the training frames; rescale it"
        )


def same_rate(first: float, second: float) -> bool:
    """Amplifiers report their measured clock, such as 249.98 Hz for 250."""
    return math.isclose(first, second, rel_tol=2e-3)


def _level(deviations: Array) -> float:
    """The typical deviation within one electrode of one trial, which artefacts do not move."""
    return float(np.median(deviations[deviations > 0])) if deviations.any() else 0.0


def _checked_band(band: Band | None, training: Trials) -> Band:
    """The band that the inputs end up with, so that raw trials can be brought to it later."""
    if training.sfreq is None:
        if band not in (None, UNFILTERED):
            raise InputError(f"a filter needs the sampling rate of {training.source}; give --sfreq")
        return UNFILTERED
    nyquist = training.sfreq / 2
    if band is not None and band != UNFILTERED and not 0 <= band[0] < band[1] < nyquist:
        raise InputError(
            f"the band must lie between 0 and {nyquist:g} Hz, which is half the sampling rate, "
            f"and {band[0]:g} to {band[1]:g} Hz does not"
        )
    low, high = overlap(band or UNFILTERED, training.band)
    if low >= min(high, nyquist):
        raise InputError(
            f"{training.source} is already filtered to {training.band[0]:g} to "
            f"{training.band[1]:g} Hz, which leaves nothing of the band; choose one with --band"
        )
    return float(low), float(high) if high < nyquist else math.inf
