"""Makes training inputs that do not depend on how the trials were stored.

Gradient descent amplifies the last bit of its input, so "the same within rounding" is not enough.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from orbitalc.data.batch import Array
from orbitalc.data.preprocessing import Preprocessing
from orbitalc.data.trials import Band, Trials, listed
from orbitalc.errors import InputError

_DIGITS = 3
# Not a half, on which decimal and binary fractions would land exactly.
_ROUNDING_POINT = 0.4871


@dataclass(frozen=True, eq=False)
class Prepared:
    """The training split. `labels` index `classes`, and `class_names` names the source's labels."""

    inputs: Array
    labels: Array
    classes: tuple[str, ...]
    class_names: Mapping[str, str]
    preprocessing: Preprocessing


def prepare_training(trials: Trials, band: Band | None) -> Prepared:
    """Fits the preprocessing to the training split and applies it. The test split is not read."""
    training = trials.training.as_electrodes_by_samples()
    if not len(training):
        raise InputError(f"{trials.source} holds no training trials")
    _, electrodes, samples = training.signals.shape
    if electrodes > samples and not training.electrodes:
        raise InputError(
            f"{trials.source} has the shape {trials.signals.shape}, which is {electrodes} "
            f"electrodes of {samples} samples; swap the last two axes, or confirm with ch_names"
        )
    names = training.used_names
    classes = tuple(dict.fromkeys(names.values()))
    if len(classes) < 2:
        raise InputError(
            f"training needs at least 2 classes, but the training trials of {trials.source} "
            f"have only {listed(classes)}"
        )
    if len(classes) > len(training) / 2:
        raise InputError(
            f"{trials.source} has {len(classes)} classes among {len(training)} training trials; "
            "labels must be classes with several trials each"
        )
    preprocessing = Preprocessing.fit(training, band)
    rounded = replace(training, signals=_whole_steps(training.signals))
    inputs = Preprocessing.fit(rounded, band).apply(rounded)
    return Prepared(inputs, training.label_indices(classes), classes, names, preprocessing)


def _whole_steps(signals: Array) -> Array:
    """The samples as whole numbers of a power of ten, far below their change from one to the next.

    Units differ by powers of ten, so every unit and type gives the same whole numbers.
    """
    rounded = np.zeros(signals.shape)
    for electrode in range(signals.shape[1]):
        samples = signals[:, electrode].astype(np.float64)
        changes = np.abs(np.diff(samples)).mean(1)
        if changes.any():
            # The offset keeps a change of exactly 1 or 10 away from the edge between two powers.
            power = math.floor(math.log10(np.median(changes[changes > 0])) + _ROUNDING_POINT)
            rounded[:, electrode] = np.floor(samples / 10.0 ** (power - _DIGITS) + _ROUNDING_POINT)
    return rounded
