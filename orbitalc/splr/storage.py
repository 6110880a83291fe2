"""The ONNX metadata from which a model can go on learning, or be built in hardware."""

from __future__ import annotations

import base64
import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from orbitalc.data import Provenance
from orbitalc.errors import ModelError
from orbitalc.graph import FLOAT32, Array, Graph
from orbitalc.splr.levels import Levels
from orbitalc.splr.model import LAYERS, Elm
from orbitalc.splr.readout import Readout
from orbitalc.splr.settings import Settings

METADATA_KEY = "orbitalc.splr"
# The same record, for an SPLR-ELM that takes a decoder's features and not the model's input.
HEAD_KEY = "orbitalc.splr_head"
FORMAT_VERSION = 1


def is_elm(metadata: Mapping[str, str]) -> bool:
    """Whether the model is an SPLR-ELM, or ends in one."""
    return METADATA_KEY in metadata or HEAD_KEY in metadata


def stored_graph(elm: Elm, provenance: Provenance) -> Graph:
    metadata = {**provenance.to_metadata(), METADATA_KEY: elm_record(elm)}
    return replace(elm.graph(), metadata=metadata)


def elm_record(elm: Elm) -> str:
    state, number = elm.readout.state, _number(elm.settings)
    record = {
        "version": FORMAT_VERSION,
        **_fixed_part(elm),
        "learned": int(state.pop("learned")),
        **{
            name: base64.b64encode(bank.astype(number).tobytes()).decode()
            for name, bank in state.items()
        },
    }
    return json.dumps(record, allow_nan=False)


def identity(elm: Elm) -> int:
    """32 bits that are the same for models that differ only in what they have learned."""
    return int(hashlib.sha256(json.dumps(_fixed_part(elm)).encode()).hexdigest()[:8], 16)


def _fixed_part(elm: Elm) -> dict[str, Any]:
    return {
        "settings": asdict(elm.settings),
        "seed": elm.seed,
        "shape": elm.layer.shape,
        "classes": elm.classes,
        "gain": elm.levels.gain.tolist(),
        "offset": elm.levels.offset.tolist(),
        "pattern": elm.layer.pattern.tolist(),
        "thresholds": elm.layer.thresholds.astype(int).tolist(),
    }


def stored_elm(metadata: Mapping[str, str], key: str = METADATA_KEY) -> Elm:
    if key not in metadata:
        raise ModelError("this model is not an SPLR-ELM; `orbitalc train splr-elm` makes one")
    try:
        record = json.loads(metadata[key])
        if (version := int(record["version"])) <= FORMAT_VERSION:
            return _restore(record)
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise ModelError(f"the model's {key} metadata is damaged: {error}") from None
    raise ModelError(f"the model's metadata has version {version}; upgrade orbitalc to read it")


def _restore(record: Mapping[str, Any]) -> Elm:
    """Only numbers come out of this, since the file is a stranger's and they go into Verilog."""
    settings, shape = Settings(**record["settings"]), tuple(map(int, record["shape"]))
    gain, offset = (np.array(record[name], FLOAT32).ravel() for name in ("gain", "offset"))
    if min(shape) < 1 or not {len(gain), len(offset)} <= {1, math.prod(shape)}:
        raise ValueError("its levels do not have the size of a frame")
    if not (np.isfinite(gain).all() and np.isfinite(offset).all()):
        raise ValueError("its levels hold NaN or infinity")
    pattern, thresholds = (np.array(record[name], np.int32) for name in ("pattern", "thresholds"))
    layer = LAYERS[settings.hidden](settings, shape, pattern, thresholds.ravel())

    def bank(name: str) -> Array:
        values = np.frombuffer(base64.b64decode(record[name]), _number(settings))
        return values.reshape(int(record["classes"]), layer.units)

    state = {name: bank(name) for name in ("weights", "average")}
    readout = Readout(settings, len(state["weights"]), layer.units)
    readout.restore(state | {"learned": np.array(record["learned"])})
    levels = Levels(gain, offset, 2**settings.input_bits - 1)
    return Elm(int(record["seed"]), levels, layer, readout)


def _number(settings: Settings) -> str:
    return "<i4" if settings.fixed_point else "<f8"
