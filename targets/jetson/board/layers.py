"""Finds the conversions among the layers that the engine inspector lists."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

_COPYING_TYPES = ("Reformat", "Shuffle")
# The compiler back end names a kernel after its steps, cut to three or four letters: a cast, a
# concatenation that pads, a move, a reshape, a transpose.
_GENERATED = re.compile(r"__myl_([A-Za-z]+)")
_COPYING_STEP = re.compile(r"(Cast?|Conc?|Move?|Resh?|Tran?)(?![a-z])")


def describe_layers(listing: str, milliseconds: Mapping[str, float]) -> dict[str, Any]:
    """The count, and the conversions by falling share of the time. `fused` ones also compute."""
    layers = [layer for layer in json.loads(listing)["Layers"] if layer.get("LayerType") != "NoOp"]
    total, conversions = sum(milliseconds.values()) or 1.0, []
    for layer in layers:
        name, kind = layer["Name"], layer.get("LayerType")
        generated = _GENERATED.match(name)
        other_steps, copies = _COPYING_STEP.subn("", generated[1] if generated else "")
        if kind in _COPYING_TYPES or (kind == "kgen" and copies):
            share = milliseconds.get(name, 0.0) / total
            conversions.append({"name": name, "fused": bool(other_steps), "share": share})
    conversions.sort(key=lambda conversion: -conversion["share"])
    share = sum(conversion["share"] for conversion in conversions)
    return {"layers": len(layers), "conversions": conversions, "conversion_share": share}
