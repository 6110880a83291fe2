"""Turns labels of any type into text, and pairs them with class names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from orbitalc.data.batch import Array
from orbitalc.data.trials import Trials, listed
from orbitalc.errors import InputError

MISSING = ("", "nan", "inf", "-inf", "<NA>")


def as_texts(values: ArrayLike) -> list[str]:
    """Numbers, bytes or strings as text. 1, 1.0 and True are all "1"."""
    array = np.ravel(values)
    if array.dtype == np.float32:  # through its shortest spelling, so that 8.57 stays 8.57
        array = array.astype(str).astype(float)
    return [_text(value) for value in array.tolist()]


def as_labels(names: Sequence[str], kind: str) -> Array:
    """Class names in their NumPy kind. If that is unknown, whole numbers stay numbers."""
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names)
    if not whole or kind == "U":
        return np.array(names, str)
    return np.array(list(map(int, names)), {"b": bool, "f": float}.get(kind, int))


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, int | float) and float(value).is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()  # MATLAB pads strings to one length


def in_natural_order(texts: Iterable[str]) -> list[str]:
    """The distinct texts, with -1 before 2 before 10, and run2 before run10."""
    distinct = sorted(set(texts))
    if all(map(is_number, distinct)):
        return sorted(distinct, key=float)
    return sorted(distinct, key=lambda text: re.sub(r"\d+", lambda run: run[0].zfill(20), text))


def is_number(text: str) -> bool:
    return re.fullmatch(r"-?\d+(\.\d+)?", text) is not None


def with_labels(trials: Trials, values: ArrayLike) -> Trials:
    """`values` holds one label, or one one-hot row, for each trial."""
    array: Array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] > 1 and is_one_hot(array) and len(array) == len(trials):
        array = array.argmax(1)
    if array.size != len(trials):
        raise InputError(
            f"{trials.source} has {len(trials)} trials, but labels of shape {array.shape}; "
            "the first axis of X must count trials"
        )
    texts = as_texts(array)
    if missing := [at for at, text in enumerate(texts) if text in MISSING]:
        raise InputError(f"the label of trial {missing[0]} in {trials.source} is empty or NaN")
    names = {label: label for label in in_natural_order(texts)}
    return replace(trials, labels=np.array(texts, str), class_names=names)


def is_one_hot(array: Array) -> bool:
    return array.dtype.kind in "biuf" and bool(
        np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all()
    )


def with_class_names(trials: Trials, names: Sequence[str]) -> Trials:
    """Puts the classes in the order of `names`, or gives those names to numeric labels."""
    if len(set(names)) < len(names) or not all(names):
        raise InputError(f"class names must be distinct and not empty: {', '.join(names)}")
    if trials.labels is None:
        return trials
    used = trials.used_names
    if set(used.values()) <= set(names):
        known = [pair for pair in trials.class_names.items() if pair[1] in names]
        unused = {name: name for name in names if name not in trials.class_names.values()}
        pairs = [*unused.items(), *known]
        return replace(trials, class_names=dict(sorted(pairs, key=lambda p: names.index(p[1]))))
    if not all(map(is_number, used.values())):
        unknown = [name for name in used.values() if name not in names]
        raise InputError(
            f"{trials.source} has the unknown class {listed(unknown)}: the classes are "
            f"{listed(names)}"
        )
    labels = numbering(in_natural_order(used), len(names), trials.source)
    return replace(trials, class_names=dict(zip(labels, names, strict=True)))


def numbering(used: Sequence[str], count: int, source: str) -> Sequence[str]:
    """The labels of `count` classes in order, given the numeric labels that occur."""
    if len(used) == count:
        return used
    candidates = [[str(first + at) for at in range(count)] for first in (0, 1)]
    fitting = [labels for labels in candidates if set(used) <= set(labels)]
    if len(fitting) == 2:
        raise InputError(
            f"{source} has only the labels {listed(used)} for {count} classes, so it is unclear "
            "whether they count from 0 or from 1; store the class names as labels"
        )
    if not fitting:
        raise InputError(
            f"{source} has an unknown class: its labels {listed(used)} do not number "
            f"{count} classes"
        )
    return fitting[0]
