"""Trials from NumPy arrays, in memory or in a .npz file."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orbitalc.data.batch import Array, real_numbers
from orbitalc.data.labels import (
    MISSING,
    as_texts,
    in_natural_order,
    is_number,
    with_class_names,
    with_labels,
)
from orbitalc.data.limits import check_trials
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


def from_arrays(named: Mapping[str, Any], source: str) -> Trials:
    """`named` has the keys of a .npz file. Those that mean nothing here are never read."""
    # A key's own name wins over another spelling: `labels` beside `y` may list the classes.
    keys = sorted(named, key=lambda key: key.casefold() in map(str.casefold, (*_KEYS, *_FACTS)))
    known = {_SPELLINGS[key.casefold()]: key for key in keys if key.casefold() in _SPELLINGS}
    fetched = {name: _fetch(named, key, source) for name, key in known.items()}
    arrays = {name: array for name, array in fetched.items() if array is not None}
    if "X_test" in arrays and "X_train" not in arrays:
        arrays |= {f"{key}_train": arrays[key] for key in ("X", "y") if key in arrays}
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
    unused = [key for key in named if key.casefold().startswith("x_val")]
    notes = tuple(
        f"{key} is not used: validation trials come from training ones." for key in unused
    )
    return replace(trials, notes=notes, **_facts(arrays, source))


def _fetch(named: Mapping[str, Any], key: str, source: str) -> Array | None:
    try:
        return None if (value := named[key]) is None else np.asarray(value)
    except InputError:
        raise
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
    check_trials(signals.shape, source)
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
    if any(name in MISSING for name in names):
        raise InputError(f"a session in {trials.source} is empty or NaN")
    # Only a counter gives an order: "test" sorts before "train", and 01.03. before 28.02.
    parts = [re.split(r"(\d+)", name) for name in names]
    varying = [set(column) for column in itertools.zip_longest(*parts) if len(set(column)) > 1]
    counts = len(varying) == 1 and all(part and part.isdigit() for part in varying[0])
    if counts or all(map(is_number, names)):
        names = in_natural_order(names)
    tests = [name for name in names if re.search(r"(?<![a-z])(test|eval|e$)", name.casefold())]
    return np.array(texts) == (tests or names)[-1]


def _facts(arrays: Mapping[str, Array], source: str) -> dict[str, Any]:
    def numbers(key: str, count: int) -> list[float]:
        values = arrays[key]
        if values.size != count or values.dtype.kind not in "fiu" or np.isnan(values).any():
            wanted = "one number" if count == 1 else f"{count} numbers"
            raise InputError(f"{key} in {source} must be {wanted}, not {arrays[key]}")
        return [float(value) for value in arrays[key].ravel()]

    facts: dict[str, Any] = {key: numbers(key, 1)[0] for key in ("sfreq", "tmin") if key in arrays}
    if not np.isfinite(facts.get("tmin", 0)):
        raise InputError(f"tmin in {source} must be finite")
    if "band" in arrays:
        facts["band"] = tuple(numbers("band", 2))
    if "ch_names" in arrays:
        facts["electrodes"] = tuple(as_texts(arrays["ch_names"]))
    if "unit" in arrays:
        facts["unit"] = parse_unit(listed(as_texts(arrays["unit"])))
    return facts
