"""Trials from MNE: its Epochs, and continuous recordings cut at their events."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from orbitalc.data.batch import Array
from orbitalc.data.extras import eeg_module
from orbitalc.data.labels import in_natural_order
from orbitalc.data.limits import check_trials, out_of_memory
from orbitalc.data.reading import Reading
from orbitalc.data.recording_checks import check_length, check_structure
from orbitalc.data.rows import deviations_in_time
from orbitalc.data.trials import Trials, find_electrodes, listed
from orbitalc.errors import InputError, OrbitalcError

# Formats whose readers only parse, and so run no code from the file.
_SUFFIXES = (".edf", ".bdf", ".gdf", ".fif", ".fif.gz", ".vhdr", ".set")
_BRAIN_TYPES = ("eeg", "csd", "ecog", "seeg", "dbs")
# EDF and GDF give every channel the type EEG. A trigger among the electrodes would leak the labels.
_OTHER_SIGNALS = re.compile(r"eog|ecg|ekg|emg|^sti|trig|trg|status|marker|event", re.IGNORECASE)
# MNE passes on the numbers of a file with no unit as if they were volts.
MOST_VOLTS = 0.05


@dataclass(frozen=True)
class Cut:
    """How a model's training trials were cut. The user's options come first."""

    class_names: Mapping[str, str] = field(default_factory=dict)  # of each event
    tmin: float | None = None
    seconds: float | None = None
    electrodes: tuple[str, ...] | None = None


def read_recording(path: Path, reading: Reading, usual: Cut) -> Trials:
    name = path.name.lower()
    if not name.endswith(_SUFFIXES):
        raise InputError(f"{path} is not a kind of data file: use .npz, {', '.join(_SUFFIXES)}")
    if name.removesuffix(".gz").endswith(("-eve.fif", "_eve.fif")):
        raise InputError(
            f"{path} holds only events; give it to --events, and a recording to --data"
        )
    mne = eeg_module("mne", f"reading {path}")
    holds_epochs = name.removesuffix(".gz").endswith(("-epo.fif", "_epo.fif"))
    with _reading(str(path)):
        check_structure(path)
        data = mne.read_epochs(path) if holds_epochs else mne.io.read_raw(path)
        check_length(path, len(data) / data.info["sfreq"])
    return from_mne(data, reading, usual, str(path))


def from_mne(data: Any, reading: Reading, usual: Cut, source: str = "the data") -> Trials:
    mne = eeg_module("mne", "reading MNE's objects")
    with _reading(source):
        if isinstance(data, mne.BaseEpochs):
            reading.forbid_cutting(source)
            return from_epochs(data, reading.electrodes or usual.electrodes, source)
        if isinstance(data, mne.io.BaseRaw):
            return _cut_raw(mne, data, reading, usual, source)
    raise InputError(f"data from MNE must be Epochs or Raw, not {type(data).__name__}")


@contextmanager
def _reading(source: str) -> Iterator[None]:
    """MNE logs to stdout, and its readers fail on a damaged file with any kind of exception."""
    try:
        with (
            eeg_module("mne", f"reading {source}").use_log_level("error"),
            np.errstate(all="ignore"),
        ):
            yield
    except OrbitalcError:
        raise
    except MemoryError as error:
        raise out_of_memory(source, error) from None
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise InputError(f"MNE cannot read {source}: {cause}") from error


def from_epochs(epochs: Any, electrodes: Sequence[str] | None, source: str) -> Trials:
    info, rows = epochs.info, _electrode_rows(epochs.info, electrodes, source)
    signals = epochs.get_data(picks=rows)  # drops bad epochs, so it comes before their events
    names = {str(code): name for name, code in sorted(epochs.event_id.items(), key=lambda p: p[1])}
    in_volts = len(signals) and np.median(deviations_in_time(signals)) < MOST_VOLTS
    return Trials(
        source,
        signals,
        np.zeros(len(signals), bool),
        epochs.events[:, 2].astype(str),
        names,
        float(info["sfreq"]),
        "V" if in_volts else None,
        tuple(info["ch_names"][row] for row in rows),
        float(epochs.tmin),
        _filtered_band(info),
        notes=_channel_notes(info, rows, bool(electrodes), source),
    )


def _channel_notes(info: Any, rows: Sequence[int], chosen: bool, source: str) -> tuple[str, ...]:
    used = [info["ch_names"][row] for row in rows]
    if chosen:
        bad = [name for name in used if name in info["bads"]]
        return (f"{source} marks {listed(bad)} as bad, but it is in use.",) if bad else ()
    others = [name for name in info["ch_names"] if name not in used]
    return (f"Left out the channels {listed(others)} of {source}.",) if others else ()


def _filtered_band(info: Any) -> tuple[float, float]:
    low, high = float(info["highpass"] or 0), float(info["lowpass"] or math.inf)
    if not 0 <= low < high:  # some amplifiers write nonsense here
        return 0.0, math.inf
    return low, high if high < info["sfreq"] / 2 else math.inf


def _electrode_rows(info: Any, wanted: Sequence[str] | None, source: str) -> list[int]:
    names, kinds = info["ch_names"], info.get_channel_types()
    if wanted:
        return find_electrodes(wanted, names, source)
    # mne.create_info makes every channel "misc" unless it is told otherwise.
    signal_types = _BRAIN_TYPES if set(kinds) & set(_BRAIN_TYPES) else ("misc",)
    rows = [
        row
        for row, (name, kind) in enumerate(zip(names, kinds, strict=True))
        if kind in signal_types and name not in info["bads"] and not _OTHER_SIGNALS.search(name)
    ]
    if not rows:
        raise InputError(f"{source} has no EEG; choose from {listed(names)} with --electrodes")
    return rows


def _cut_raw(mne: Any, raw: Any, reading: Reading, usual: Cut, source: str) -> Trials:
    files = [
        item for item in reading.events if Path(item).suffix in (".fif", ".gz", ".eve", ".txt")
    ]
    choices = [item for item in reading.events if item not in files]
    onsets, codes = _events(mne, raw, files, source)
    names = _choose_events(codes, choices, usual.class_names, bool(files), source)
    chosen = np.isin(codes, list(names))
    onsets, codes = onsets[chosen], codes[chosen]
    if len(set(onsets.tolist())) < len(onsets):
        raise InputError(f"in {source}, some of the events {listed(names)} happen at the same time")

    sfreq = raw.info["sfreq"]
    first, samples = _window(reading, usual, sfreq, source)
    cause = "run past an end of the recording or overlap a span marked as bad"
    nothing = InputError(f"all trials of {source} {cause}; --tmin and --tmax are in seconds")
    if samples > raw.n_times:
        raise nothing
    check_trials((len(onsets), len(raw.ch_names), samples), source)
    # Each event's number is its place, so that the trials that MNE keeps can be told afterwards.
    events = np.column_stack([onsets, np.zeros_like(onsets), 1 + np.arange(len(onsets))])
    tmin, tmax = first / sfreq, (first + samples - 1) / sfreq
    epochs = mne.Epochs(raw, events, None, tmin, tmax, baseline=None, proj=False)
    trials = from_epochs(epochs, reading.electrodes or usual.electrodes, source)
    if not len(trials):
        raise nothing
    kept, notes = epochs.events[:, 2] - 1, trials.notes
    if dropped := np.setdiff1d(range(len(codes)), kept).tolist():
        notes += (
            f"Left out {len(dropped)} of {len(codes)} trials of {source} that {cause}: "
            f"the events {listed(dropped, len(dropped))}, counting from 0.",
        )
    return replace(trials, labels=codes[kept], class_names=names, notes=notes)


def _events(mne: Any, raw: Any, files: Sequence[str], source: str) -> tuple[Array, Array]:
    """The sample and the code, as text, of every event in time order."""
    tables, names = [], []
    for file in files:
        with _reading(file):
            check_structure(Path(file))
            tables.append(mne.read_events(file))
    if not files and "stim" in raw.get_channel_types():
        tables.append(mne.find_events(raw, shortest_event=1, initial_event=True, consecutive=True))
    for table in tables:
        names += [str(code) for code in table[:, 2]]
    if not files and (texts := sorted(set(raw.annotations.description))):
        numbers = {text: number for number, text in enumerate(texts)}
        marked = mne.events_from_annotations(raw, numbers, regexp=None)[0]
        tables.append(marked)
        names += [" ".join(texts[number].split()) for number in marked[:, 2]]
    if not names:
        raise InputError(f"{source} has no events; give their file, as in --events NAME-eve.fif")
    # A recording may hold each event twice, as an annotation and on a stimulus channel, and
    # resampling may put the two a sample apart.
    found = set(zip(np.concatenate(tables)[:, 0].tolist(), names, strict=True))
    pairs = sorted((onset, name) for onset, name in found if (onset - 1, name) not in found)
    return np.array([onset for onset, _ in pairs]), np.array([name for _, name in pairs])


def _choose_events(
    codes: Array, choices: Sequence[str], usual: Mapping[str, str], from_file: bool, source: str
) -> dict[str, str]:
    """The class name of each event that starts a trial."""
    counts = Counter(codes.tolist())
    present = listed((f"{code} ({counts[code]} times)" for code in in_natural_order(counts)), 24)
    if not choices:
        if known := {code: name for code, name in usual.items() if code in counts}:
            return known
        if from_file:
            return {code: code for code in in_natural_order(counts)}
        raise InputError(
            f"choose the events that start a trial, as in --events CODE=CLASS,CODE=CLASS; "
            f"{source} has {present}"
        )
    names = {}
    for choice in choices:
        code, _, name = (" ".join(part.split()) for part in choice.partition("="))
        if code not in counts and name in counts:  # the order of MNE's event_id
            code, name = name, code
        if code not in counts:
            raise InputError(f"{source} has no event {code!r}; it has {present}")
        names[code] = name or code
    return names


def _window(reading: Reading, usual: Cut, sfreq: float, source: str) -> tuple[int, int]:
    """The first sample, counted from the event, and the number of samples. `tmax` is left out."""
    tmin = (usual.tmin or 0.0) if reading.tmin is None else reading.tmin
    seconds = usual.seconds if reading.tmax is None else reading.tmax - tmin
    if seconds is None:
        raise InputError(f"give --tmax: how many seconds after its event a trial of {source} ends")
    if not (math.isfinite(tmin) and 1 < seconds * sfreq < math.inf):
        raise InputError(f"--tmax must come after --tmin, which is {tmin:g} s")
    return round(tmin * sfreq), round(seconds * sfreq)
