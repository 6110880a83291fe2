"""Opens whatever a user hands over as data."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from orbitalc.data.arrays import from_arrays
from orbitalc.data.labels import in_natural_order, with_class_names
from orbitalc.data.mne_sources import MOST_VOLTS, Cut, from_mne, read_recording
from orbitalc.data.moabb_sets import read_moabb
from orbitalc.data.npz_file import read_npz
from orbitalc.data.preprocessing import same_rate
from orbitalc.data.reading import Reading
from orbitalc.data.rows import deviations_in_time
from orbitalc.data.simulation import read_simulated
from orbitalc.data.trials import Trials
from orbitalc.data.units import conversion, parse_unit
from orbitalc.errors import InputError

# A path, "sim[:N]", "moabb:SET:N", X, (X, y), a mapping with the keys of a .npz, an mne.Epochs or
# mne.io.Raw, or a list of paths or MNE objects with one session in each.
Data = Any


def load_trials(data: Data, reading: Reading | None = None, usual: Cut | None = None) -> Trials:
    """Every trial of `data`, unfiltered and unscaled. `usual` is how a model cuts recordings."""
    reading = reading or Reading()
    several = isinstance(data, list | tuple) and len(data) and all(map(_is_session, data))
    sessions = [_load(one, reading, usual or Cut()) for one in (data if several else [data])]
    trials = sessions[0] if len(sessions) == 1 else _join_sessions(sessions)
    if not reading.classes:
        return trials
    named = with_class_names(trials, reading.classes)
    return replace(named, renamed=not named.class_names.items() & trials.class_names.items())


def _is_session(data: Data) -> bool:
    return isinstance(data, str | os.PathLike) or _is_mne(data)


def _is_mne(data: Data) -> bool:
    return any(kind.__module__.startswith("mne.") for kind in type(data).__mro__)


def _load(data: Data, reading: Reading, usual: Cut) -> Trials:
    trials = _read(data, reading, usual)
    if reading.electrodes:
        trials = trials.with_electrodes(reading.electrodes)
    if reading.unit is not None:
        trials = _with_unit(trials, parse_unit(reading.unit))
    if reading.sfreq is not None:
        if trials.sfreq and not same_rate(trials.sfreq, reading.sfreq):
            raise InputError(
                f"{trials.source} has a sampling rate of {trials.sfreq:g} Hz, "
                f"but --sfreq says {reading.sfreq:g} Hz"
            )
        trials = replace(trials, sfreq=float(reading.sfreq))
    _check(trials)
    return trials


def _with_unit(trials: Trials, unit: str | None) -> Trials:
    """MNE has already turned a file's microvolts into volts, whatever its user remembers."""
    converted = trials.unit == "V" and unit in ("uV", "nV") and trials.signals.size
    if converted and np.median(deviations_in_time(trials.signals)) < MOST_VOLTS:
        return replace(trials, notes=(*trials.notes, f"{trials.source} was read in volts."))
    return replace(trials, unit=unit)


def _read(data: Data, reading: Reading, usual: Cut) -> Trials:
    if _is_mne(data):
        return from_mne(data, reading, usual)
    if isinstance(data, str) and data.startswith("moabb:"):
        return read_moabb(data, reading)
    if isinstance(data, str) and data.split(":")[0] == "sim":
        reading.forbid_cutting(data)
        return read_simulated(data)
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if not path.exists():
            raise InputError(f"{path} does not exist; data is a file, sim or moabb:SET:SUBJECT")
        if path.suffix.lower() != ".npz":
            return read_recording(path, reading, usual)
        reading.forbid_cutting(str(path))
        return read_npz(path)
    reading.forbid_cutting("the data")
    if isinstance(data, tuple) and len(data) == 2:
        data = {"X": data[0], "y": data[1]}
    return from_arrays(data if isinstance(data, Mapping) else {"X": data}, "the data")


def _check(trials: Trials) -> None:
    if not trials.signals.size:
        raise InputError(f"{trials.source} holds no trials")
    if trials.sfreq is not None and not 0 < trials.sfreq < math.inf:
        raise InputError(f"the sampling rate must be above zero, not {trials.sfreq:g}")
    for number, trial in enumerate(trials.signals):
        if not np.isfinite(trial).all():
            raise InputError(
                f"trial {number} of {trials.source} (counting from 0) holds NaN or infinite values"
            )


def _join_sessions(sessions: Sequence[Trials]) -> Trials:
    """The last one is the test split."""
    first = sessions[0].as_electrodes_by_samples()
    sessions = [_like(first, session.as_electrodes_by_samples()) for session in sessions]
    labels = [session.labels for session in sessions if session.labels is not None]
    names = dict(first.class_names)
    for session in sessions[1:]:
        for label in in_natural_order(session.class_names):
            if names.setdefault(label, session.class_names[label]) != session.class_names[label]:
                raise InputError(f"{first.source} and {session.source} name label {label} unalike")
    if unlabelled := [s.source for s in sessions if labels and s.labels is None]:
        raise InputError(f"{unlabelled[0]} has no labels, unlike the other sessions")
    notes = [note for session in sessions for note in session.notes]
    split = [session.source for session in sessions if session.is_test.any()]
    notes += [f"{source} counts as one session, so its own split is not used." for source in split]
    counts = [len(session) for session in sessions]
    return replace(
        first,
        source=" and ".join(session.source for session in sessions),
        signals=np.concatenate([session.signals for session in sessions]),
        is_test=np.arange(sum(counts)) >= sum(counts[:-1]),
        labels=np.concatenate(labels) if labels else None,
        class_names=names,
        simulated=any(session.simulated for session in sessions),
        notes=tuple(notes),
    )


def _like(first: Trials, session: Trials) -> Trials:
    if first.electrodes and session.electrodes:
        session = session.with_electrodes(first.electrodes)
    facts: dict[str, tuple[object, object]] = {
        "shape": (first.signals.shape[1:], session.signals.shape[1:]),
        "filter": (first.band, session.band),
    }
    rate, start = (first.sfreq, session.sfreq), (first.tmin, session.tmin)
    if not (rate[0] and rate[1] and same_rate(rate[0], rate[1])):
        facts["sampling rate"] = rate
    elif start[0] is not None and start[1] is not None and abs(start[0] - start[1]) * rate[0] > 1:
        facts["the window's start"] = start
    for fact, (wanted, found) in facts.items():
        if wanted != found:
            raise InputError(
                f"{first.source} and {session.source} differ in {fact}: {wanted} and {found}"
            )
    factor = conversion(session.unit, first.unit)
    return session if factor == 1 else replace(session, signals=session.signals * factor)
