"""Trials from NumPy arrays, in memory or in a .npz file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orbitalc.data.batch import Array, real_numbers
from orbitalc.data.labels import as_texts, in_natural_order, with_class_names, with_labels
from orbitalc.data.trials import Trials, listed
from orbitalc.data.units import parse_unit
from orbitalc.errors import InputError

_KEYS = ("X", "y", "X_train", "y_train", "X_test", "y_test", "session")
_FACTS = ("sfreq", "unit", "ch_names", "class_names", "band", "tmin")
_SPELLINGS = {key.casefold(): key for key in (*_KEYS, *_FACTS)} | {
    "fs": "sfreq",
    "srate": "sfreq",
    "labels": "y",
    "sessions": "session",
    "channels": "ch_names",
}


def read_npz(path: Path) -> Trials:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            return from_arrays(file, str(path))
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy each fail on damage in several ways
        raise InputError(f"{path} cannot be read as a .npz file of numbers: {error}") from None


def from_arrays(named: Mapping[str, Any], source: str) -> Trials:
    """`named` has the keys of a .npz file. Those that mean nothing here are never read."""
    known = {key: _SPELLINGS[key.casefold()] for key in named if key.casefold() in _SPELLINGS}
    fetched = {name: _fetch(named, key, source) for key, name in known.items()}
    arrays = {name: array for name, array in fetched.items() if array is not None}
    if "X_train" in arrays or "X_test" in arrays:
        trials = _join_splits(arrays, source)
    elif "X" in arrays:
        trials = _labelled(arrays["X"], arrays.get("y"), source)
        if "session" in arrays:
            trials = replace(trials, is_test=last_session(arrays["session"], trials))
    else:
        raise InputError(f"{source} has no array X or X_train; it has {listed(named)}")
    if "class_names" in arrays:
        trials = with_class_names(trials, as_texts(arrays["class_names"]))
    return replace(trials, **_facts(arrays, source))


def _fetch(named: Mapping[str, Any], key: str, source: str) -> Array | None:
    try:
        return None if (value := named[key]) is None else np.asarray(value)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise InputError(f"{key} in {source} is not an array: {error}") from None
        raise InputError(
            f"{key} in {source} holds pickled Python objects, and loading those could run code; "
            f"save it as numbers or text, for example with np.asarray({key}, dtype=str)"
        ) from None


def _labelled(signals: Array, labels: Array | None, source: str) -> Trials:
    if real_numbers(signals).ndim < 2:
        raise InputError(
            f"{source} must hold trials x electrodes x samples, but has the shape {signals.shape}"
        )
    trials = Trials(source, signals, np.zeros(len(signals), bool))
    return trials if labels is None else with_labels(trials, labels)


def _join_splits(arrays: Mapping[str, Array], source: str) -> Trials:
    splits = {
        split: _labelled(arrays[f"X_{split}"], arrays.get(f"y_{split}"), f"X_{split} of {source}")
        for split in ("train", "test")
        if f"X_{split}" in arrays
    }
    shapes = [part.signals.shape for part in splits.values()]
    if shapes[0][1:] != shapes[-1][1:]:
        raise InputError(f"in {source}, X_train has the shape {shapes[0]} and X_test {shapes[1]}")
    labels = [part.labels for part in splits.values() if part.labels is not None]
    if 0 < len(labels) < len(splits):
        raise InputError(
            f"{source} has labels for only one of X_train and X_test; "
            "keep unlabelled trials in a file of their own"
        )
    signals = np.concatenate([part.signals for part in splits.values()])
    is_test = np.repeat([split == "test" for split in splits], [shape[0] for shape in shapes])
    trials = Trials(source, signals, is_test)
    return with_labels(trials, np.concatenate(labels)) if labels else trials


def last_session(sessions: ArrayLike, trials: Trials) -> Array:
    """Which trials belong to the last session. None do if there is only one."""
    texts = as_texts(sessions)
    names = list(dict.fromkeys(texts))
    if len(texts) not in (1, len(trials)):
        raise InputError(f"{trials.source} has {len(texts)} sessions for {len(trials)} trials")
    if len(names) < 2:
        return np.zeros(len(trials), bool)
    # Words have no order to go by: "test" sorts before "train", and "E" before "T".
    if all(any(map(str.isdigit, name)) for name in names):
        names = in_natural_order(names)
    tests = [name for name in names if name.casefold() in ("test", "eval", "evaluation", "e")]
    return np.array(texts) == (tests or names)[-1]


def _facts(arrays: Mapping[str, Array], source: str) -> dict[str, Any]:
    def numbers(key: str, count: int) -> list[float]:
        if arrays[key].size != count or arrays[key].dtype.kind not in "fiu":
            wanted = "one number" if count == 1 else f"{count} numbers"
            raise InputError(f"{key} in {source} must be {wanted}, not {arrays[key]}")
        return [float(value) for value in arrays[key].ravel()]

    facts: dict[str, Any] = {key: numbers(key, 1)[0] for key in ("sfreq", "tmin") if key in arrays}
    if "band" in arrays:
        facts["band"] = tuple(numbers("band", 2))
    if "ch_names" in arrays:
        facts["electrodes"] = tuple(as_texts(arrays["ch_names"]))
    if "unit" in arrays:
        facts["unit"] = parse_unit(listed(as_texts(arrays["unit"])))
    return facts
