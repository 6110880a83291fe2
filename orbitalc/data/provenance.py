"""What a model remembers about its data, and the ONNX metadata that holds it."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from orbitalc.data.batch import Array, as_batch
from orbitalc.data.filtering import Filter
from orbitalc.data.fingerprints import (
    DIGEST,
    FINGERPRINT_BYTES,
    among,
    digests,
    fingerprints,
    no_fingerprints,
)
from orbitalc.data.mne_sources import Cut
from orbitalc.data.preprocessing import Preprocessing, require_level
from orbitalc.data.rows import finite_rows, rows_of
from orbitalc.data.trials import Trials
from orbitalc.data.units import parse_unit
from orbitalc.errors import InputError, ModelError

METADATA_KEY = "orbitalc.data"
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Provenance:
    """The defaults describe a model that orbitalc has neither trained nor recovered."""

    preprocessing: Preprocessing | None = None
    classes: tuple[str, ...] = ()  # one for each output
    class_names: Mapping[str, str] = field(default_factory=dict)  # of the training data's labels
    fitted: Array = field(default_factory=no_fingerprints)
    validated: Array = field(default_factory=no_fingerprints)
    simulated: bool = False
    # A model without preprocessing, such as an SPLR-ELM, knows its frames exactly, and their size.
    digests: Array = field(default_factory=lambda: np.zeros(0, DIGEST))
    level: float | None = None
    label_kind: str = ""  # NumPy's letter for the type of the labels, if a caller gave an array

    def inputs(self, trials: Trials, shape: tuple[int, ...]) -> Array:
        """The trials as the network takes them."""
        signals = self.preprocessing.apply(trials) if self.preprocessing else trials.signals
        with np.errstate(over="ignore"):
            inputs = as_batch(signals, shape)
        if not finite_rows(inputs).all():
            raise InputError(f"{trials.source} holds values too large for float32")
        for split in trials.splits if self.level else ():
            require_level(rows_of(inputs, split), self.level, trials.source)
        return inputs

    def recognise(self, inputs: Array) -> tuple[Array, Array]:
        """For each input, whether it fitted the model, and whether it only validated it."""
        fitted = np.zeros(len(inputs), bool)
        if len(self.digests):
            fitted = np.isin(digests(inputs), self.digests)
            if not len(self.fitted):
                return fitted, np.zeros_like(fitted)
        prints = fingerprints(inputs)
        fitted |= among(prints, self.fitted)
        return fitted, among(prints, self.validated) & ~fitted

    def remembering(self, inputs: Array, validates: Array) -> Provenance:
        """With these training inputs added to the trials that the model has seen."""
        prints = fingerprints(inputs)

        def extended(known: Array, more: Array) -> Array:
            return np.concatenate([known, more[~among(more, known)]])

        fitted = extended(self.fitted, prints[~validates])
        return replace(self, fitted=fitted, validated=extended(self.validated, prints[validates]))

    def learning(self, frames: Array) -> Provenance:
        """With these exact frames added to those seen. It is cheap enough for one at a time."""
        return replace(self, digests=np.concatenate([self.digests, digests(frames)]))

    @property
    def cut(self) -> Cut:
        """How to cut a recording into trials like those of training."""
        if (steps := self.preprocessing) is None:
            return Cut()
        seconds = steps.samples / steps.sfreq if steps.sfreq else None
        return Cut(self.class_names, steps.tmin, seconds, steps.electrodes)

    def to_metadata(self) -> dict[str, str]:
        record = {
            "version": FORMAT_VERSION,
            "simulated": self.simulated,
            "classes": self.classes,
            "labels": dict(self.class_names),
            "preprocessing": self.preprocessing and _describe(self.preprocessing),
            "split": {"fitted": _encode(self.fitted), "validated": _encode(self.validated)},
            "digests": _encode(np.unique(self.digests)),
            "level": self.level,
            "label_kind": self.label_kind,
        }
        return {METADATA_KEY: json.dumps(record, allow_nan=False)}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Provenance:
        if METADATA_KEY not in metadata:
            return cls()
        try:
            record = json.loads(metadata[METADATA_KEY])
            if (version := int(record["version"])) <= FORMAT_VERSION:
                return cls(
                    None if record["preprocessing"] is None else _restore(record["preprocessing"]),
                    tuple(map(str, record["classes"])),
                    {label: str(name) for label, name in record["labels"].items()},
                    _decode(record["split"]["fitted"]),
                    _decode(record["split"]["validated"]),
                    bool(record["simulated"]),
                    np.frombuffer(base64.b64decode(record.get("digests", "")), DIGEST),
                    float(_finite(record.get("level") or 0, ())) or None,
                    str(record.get("label_kind", "")),
                )
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            raise ModelError(f"the model's {METADATA_KEY} metadata is damaged: {error}") from None
        raise ModelError(f"the model's metadata has version {version}; upgrade orbitalc to read it")


def _encode(prints: Array) -> str:
    return base64.b64encode(prints.tobytes()).decode()


def _decode(text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), np.int8).reshape(-1, FINGERPRINT_BYTES)


def _describe(steps: Preprocessing) -> dict[str, Any]:
    return {
        "samples": steps.samples,
        "sfreq": steps.sfreq,
        "tmin": steps.tmin,
        "unit": steps.unit,
        "electrodes": steps.electrodes,
        "band": [edge if 0 < edge < math.inf else None for edge in steps.band],
        "filter": steps.filter
        and {"sections": steps.filter.sections.tolist(), "padding": steps.filter.padding},
        "mean": steps.mean.tolist(),
        "gain": steps.gain.tolist(),
        "usual_level": steps.usual_level,
    }


def _restore(record: Mapping[str, Any]) -> Preprocessing:
    """Everything is checked, since the file is a stranger's and some of this goes into C."""
    samples, (low, high) = int(record["samples"]), record["band"]
    gain = _finite(record["gain"], (-1,))
    steps = Preprocessing(
        samples,
        None if record["sfreq"] is None else float(_finite(record["sfreq"], ())),
        None if record["tmin"] is None else float(_finite(record["tmin"], ())),
        parse_unit(record["unit"] or ""),
        tuple(map(str, record["electrodes"])) if record["electrodes"] else None,
        (float(low or 0), float(high or math.inf)),
        None if record["filter"] is None else _restore_filter(record["filter"], samples),
        _finite(record["mean"], gain.shape),
        gain,
        float(_finite(record["usual_level"], ())),
    )
    if min(samples, len(gain), steps.usual_level, 1 if steps.sfreq is None else steps.sfreq) <= 0:
        raise ValueError("a size, the rate or the level is not above zero")
    if steps.electrodes and len(steps.electrodes) != len(gain):
        raise ValueError("the electrodes and the gains differ in number")
    return steps


def _restore_filter(record: Mapping[str, Any], samples: int) -> Filter:
    sections, padding = _finite(record["sections"], (-1, 6)), int(record["padding"])
    a0, a1, a2 = sections[:, 3:].T
    stable = (a0 == 1) & (np.abs(a2) < 1) & (np.abs(a1) < 1 + a2)
    if not (len(sections) and stable.all() and 0 <= padding < samples):
        raise ValueError("the filter is unstable, or its padding is longer than a trial")
    return Filter(sections, padding)


def _finite(values: Any, shape: tuple[int, ...]) -> Array:
    array = np.array(values, np.float64).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("it holds NaN or infinity")
    return array
