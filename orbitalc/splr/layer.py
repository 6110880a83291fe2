"""What the hidden layers share."""

from __future__ import annotations

from dataclasses import dataclass

from orbitalc.graph import Array
from orbitalc.splr.settings import Settings


@dataclass(frozen=True, eq=False)
class HiddenLayer:
    """`shape` is a frame's. `pattern` is the layer's random part, which fixes its weights."""

    settings: Settings
    shape: tuple[int, ...]
    pattern: Array
    thresholds: Array
