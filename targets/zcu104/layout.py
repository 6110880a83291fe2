"""Between orbitalc and the driver, which stands alone and so takes only arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from orbitalc.data import Provenance
from orbitalc.data.labels import as_labels
from orbitalc.errors import InputError
from orbitalc.graph import Array
from orbitalc.splr.conv import ConvLayer
from orbitalc.splr.storage import identity
from orbitalc.targets.zcu104.design import BEAT_BYTES, Design

Layout = dict[str, Any]


def layout_of(design: Design, provenance: Provenance) -> Layout:
    """What the driver must know about an SPLR-ELM's core."""
    elm, places = design.elm, np.arange(math.prod(design.elm.layer.shape))
    if isinstance(elm.layer, ConvLayer):
        places = elm.layer.image.channels_last(places)
    return class_table(provenance, elm.classes) | as_arrays(
        identity=identity(elm),
        shape=elm.layer.shape,
        gain=elm.levels.gain,
        offset=elm.levels.offset,
        ends=np.array([0, elm.levels.top], np.uint8),
        level=provenance.level or np.inf,
        order=in_beats(places.reshape(design.rows[0], -1), 1),
        units=elm.layer.units,
        score_unit=elm.settings.score_unit,
    )


def in_beats(rows: Array, value_bytes: int) -> Array:
    """The places of a frame's values, with each row padded to whole beats by the place after."""
    padding = -rows.shape[1] % (BEAT_BYTES // value_bytes)
    return np.pad(rows, ((0, 0), (0, padding)), constant_values=rows.size).ravel()


def class_table(provenance: Provenance, count: int) -> Layout:
    """The classes, and the number that each name and each label of training stands for."""
    classes = provenance.classes or tuple(map(str, range(count)))
    names = {**provenance.class_names, **{name: name for name in classes}}
    known = {label: classes.index(name) for label, name in names.items() if name in classes}
    return as_arrays(
        classes=as_labels(classes, provenance.label_kind),
        labels=list(known),
        numbers=list(known.values()),
    )


def as_arrays(**facts: Any) -> Layout:
    return {name: np.asarray(value) for name, value in facts.items()}


@contextmanager
def as_input_error(advice: str = "") -> Iterator[None]:
    """The driver cannot import orbitalc's errors."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{error}{advice}") from None
