"""Trials from MOABB's data sets."""

from __future__ import annotations

import sys
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from orbitalc.data.arrays import last_session
from orbitalc.data.extras import eeg_module
from orbitalc.data.labels import with_class_names, with_labels
from orbitalc.data.mne_sources import from_epochs
from orbitalc.data.reading import Reading
from orbitalc.data.trials import Trials, listed
from orbitalc.errors import InputError

_PAPER_SET, _PAPER_WINDOW = "BNCI2014_001", (-0.5, 4.0)
_PARADIGMS: dict[str, tuple[str, dict[str, float]]] = {
    "imagery": ("MotorImagery", {"fmin": 4, "fmax": 38}),
    "ssvep": ("SSVEP", {}),
    "p300": ("P300", {}),
    "cvep": ("CVEP", {}),
    "rstate": ("RestingStateToP300Adapter", {}),
}


def read_moabb(spec: str, reading: Reading) -> Trials:
    """One subject, in microvolts, filtered by MOABB over each whole run."""
    parts = spec.split(":")
    if len(parts) != 3 or not parts[2].isdecimal():
        raise InputError(f"{spec} must name a set and a subject, as in moabb:{_PAPER_SET}:3")
    name, subject = parts[1], int(parts[2])
    quiet = eeg_module("mne", spec).use_log_level("error")
    with quiet, redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dataset = _dataset(name)
        if subject not in dataset.subject_list:
            raise InputError(f"{name} has the subjects {listed(dataset.subject_list)}")
        if name == _PAPER_SET and all(file.is_file() for file in _paper_files(subject)):
            dataset.nemar_id = None  # MOABB would still ask its mirror, for half a minute offline
        tmin, tmax = _PAPER_WINDOW if name == _PAPER_SET else (None, None)
        tmin = tmin if reading.tmin is None else reading.tmin
        tmax = tmax if reading.tmax is None else reading.tmax
        paradigm = _paradigm(dataset, reading.events, tmin, tmax)
        try:
            epochs, labels, table = paradigm.get_data(dataset, [subject], return_epochs=True)
        except Exception as error:  # from any of its downloaders and readers
            raise InputError(_explain(name, subject, error)) from error
        trials = from_epochs(epochs, reading.electrodes, spec)
    signals = trials.signals * dataset.unit_factor
    if tmax is not None:  # MOABB includes the sample at tmax
        signals = signals[..., : round((tmax - paradigm.tmin) * epochs.info["sfreq"])]
    trials = with_labels(replace(trials, signals=signals, unit="uV", tmin=paradigm.tmin), labels)
    if set(trials.class_names) <= set(dataset.event_id):
        trials = with_class_names(trials, [c for c in dataset.event_id if c in trials.class_names])
    return replace(trials, is_test=last_session(table["session"].to_numpy(str), trials))


def _dataset(name: str) -> Any:
    known = {kind.__name__: kind for kind in eeg_module("moabb.datasets.utils", name).dataset_list}
    if name not in known:
        close = get_close_matches(name, known)
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"MOABB has no data set {name!r}{hint}")
    return known[name]()


def _paradigm(dataset: Any, events: tuple[str, ...], tmin: float | None, tmax: float | None) -> Any:
    if dataset.paradigm not in _PARADIGMS:
        raise InputError(f"{dataset.code} has the unsupported paradigm {dataset.paradigm!r}")
    if unknown := [event for event in events if event not in dataset.event_id]:
        raise InputError(
            f"{dataset.code} has no event {unknown[0]!r}; it has {listed(dataset.event_id)}"
        )
    kind, band = _PARADIGMS[dataset.paradigm]
    chosen: dict[str, Any] = {"tmin": tmin, "tmax": tmax, "events": list(events) or None}
    if events and dataset.paradigm in ("imagery", "ssvep", "cvep"):
        chosen["n_classes"] = len(events)
    settings = {key: value for key, value in chosen.items() if value is not None}
    try:
        return getattr(eeg_module("moabb.paradigms", dataset.code), kind)(**band, **settings)
    except ValueError as error:
        raise InputError(f"MOABB refuses these events or this window: {error}") from None


def _cache(variable: str = "MNE_DATA") -> Path:
    config = eeg_module("mne", "MOABB").get_config
    return Path(config(variable) or config("MNE_DATA") or Path.home() / "mne_data")


def _paper_files(subject: int) -> list[Path]:
    folder = _cache("MNE_DATASETS_BNCI_PATH") / "MNE-bnci-data/~bci/database/001-2014"
    return [folder / f"A{subject:02d}{session}.mat" for session in "TE"]


def _explain(name: str, subject: int, error: Exception) -> str:
    cause = f"{type(error).__name__}: {str(error)[:300]}"
    if name != _PAPER_SET:
        return (
            f"MOABB could not download or read subject {subject} of {name}. Without a network, "
            f"load it on another machine, copy the set's folder from its mne_data into {_cache()} "
            f"and set MOABB_DOWNLOAD_PROVIDER=upstream on both ({cause})"
        )
    first, second = files = _paper_files(subject)
    if missing := [file.name for file in files if not file.is_file()]:
        return (
            f"subject {subject} of {name} is missing {' and '.join(missing)}, and the download "
            f"failed; put the files of set 001-2014 from bnci-horizon-2020.eu in {first.parent}"
        )
    return (
        f"MOABB could not read {first.name} or {second.name} in {first.parent}; "
        f"replace a damaged file ({cause})"
    )
