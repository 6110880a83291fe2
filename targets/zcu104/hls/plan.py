"""A decoder as streaming layers, before their formats are chosen.

Time flows along the stream, and everything else lies in its channels. Each tensor is tracked as
the places in a stream that hold its elements, so a transposition or a selection costs no hardware.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orbitalc.graph import Array, Graph, Node
from orbitalc.targets.zcu104.hls.stages import (
    Slot,
    Stage,
)

# Vitis stops at a wider stream (HLS 214-256).
STREAM_BITS = 4096
USUAL_BITS = 16


@dataclass(frozen=True, eq=False)
class Layer:
    """A stage whose formats are not chosen yet. `node` has the same range of values."""

    node: Node
    sources: tuple[Layer, ...]
    steps: int
    channels: int
    make: Callable[..., Stage]
    parts: dict[str, Any] = field(default_factory=dict)

    def stage(self, sources: tuple[Stage, ...], bits: int, peak: float) -> Stage:
        slot = Slot(self.node.name, sources, min(bits, STREAM_BITS // self.channels), peak)
        return self.make(slot, **self.parts)


@dataclass(frozen=True, eq=False)
class View:
    """For each element of a tensor, its step times the layer's channels, plus its channel."""

    layer: Layer
    places: Array

    @property
    def steps(self) -> Array:
        return self.places // self.layer.channels

    @property
    def channels(self) -> Array:
        return self.places % self.layer.channels


@dataclass(frozen=True, eq=False)
class Plan:
    """The last layer gives the graph's logits."""

    graph: Graph
    axes: tuple[int, ...]
    layers: tuple[Layer, ...]
    views: dict[Node, View]


class Unmappable(Exception):
    """Says why."""


def need(condition: object, problem: str) -> None:
    if not condition:
        raise Unmappable(problem)


def require_time(x: View, axis: int) -> None:
    places = np.moveaxis(x.places, axis, -1)
    starts, later = places[..., :1], np.arange(places.shape[-1]) * x.layer.channels
    whole = len(later) == x.layer.steps and starts.max() < x.layer.channels
    need(whole and (places == starts + later).all(), "it does not work along time")


def over_time(layer: Layer, channels: Array, axis: int) -> View:
    steps = np.arange(layer.steps).reshape(-1, *[1] * (channels.ndim - axis - 1))
    return View(layer, steps * layer.channels + channels)
