"""The whole model: levels, a hidden layer and a read-out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import FLOAT32, Array, Constant, Graph
from orbitalc.ops import Linear
from orbitalc.ops.term import Term
from orbitalc.splr.conv import ConvLayer
from orbitalc.splr.dense import DenseLayer
from orbitalc.splr.levels import Levels
from orbitalc.splr.readout import Readout
from orbitalc.splr.settings import Settings

LAYERS: dict[str, type[DenseLayer | ConvLayer]] = {"dense": DenseLayer, "conv": ConvLayer}
_CALIBRATING_FRAMES, _FRAMES_AT_ONCE = 256, 256
_MOST_CLASSES = 256


@dataclass(frozen=True, eq=False)
class Elm:
    """Only the read-out changes. Frames are finite and of the layer's shape, and labels count."""

    seed: int
    levels: Levels
    layer: DenseLayer | ConvLayer
    readout: Readout

    @classmethod
    def start(cls, settings: Settings, frames: Array, classes: int, seed: int) -> Elm:
        """An untrained model, whose levels and thresholds suit these frames."""
        require_classes(classes)
        random, flat = np.random.default_rng([seed, 0]), _flat(frames)
        levels = Levels.fit(frames, settings)
        some = levels(flat[random.permutation(len(flat))[:_CALIBRATING_FRAMES]])
        layer = LAYERS[settings.hidden].fit(settings, frames.shape[1:], some, random)
        return cls(seed, levels, layer, Readout(settings, classes, layer.units))

    @property
    def settings(self) -> Settings:
        return self.layer.settings

    @property
    def classes(self) -> int:
        return len(self.readout.weights)

    def hidden(self, frames: Array) -> Iterator[Array]:
        """The hidden bits, a few frames at a time."""
        return (self.layer(self.levels(_flat(some))) for some in _pieces(frames))

    def scores(self, frames: Array) -> Array:
        stored = np.concatenate([self.readout.scores(bits) for bits in self.hidden(frames)])
        return stored * self.settings.score_unit

    def learn(self, frames: Array, labels: Array) -> Array:
        """One pass in the order given. Returns each frame's answer from before it was learned."""
        pairs = zip(self.hidden(frames), _pieces(labels), strict=True)
        return np.concatenate([self.readout.learn(*pair) for pair in pairs])

    def train(
        self, frames: Array, labels: Array, progress: Callable[[int, float], None] | None = None
    ) -> None:
        """Each epoch has its own order. `progress` gets its number and its share of mistakes."""
        packed = np.concatenate([np.packbits(bits, 1) for bits in self.hidden(frames)])
        random = np.random.default_rng([self.seed, 1])
        for epoch in range(1, self.settings.epochs + 1):
            mistakes = 0
            for rows in _pieces(random.permutation(len(frames))):
                bits = np.unpackbits(packed[rows], 1, self.layer.units)
                mistakes += int(np.sum(self.readout.learn(bits, labels[rows]) != labels[rows]))
            if progress:
                progress(epoch, mistakes / len(frames))

    def graph(self) -> Graph:
        """What `scores` computes."""
        frame = Term.given("input", *self.layer.shape)
        excess = self.layer.excess(self.levels.applied(frame.reshaped(frame.node.size)))
        # The excess is a whole number, and this step lies midway between -1 and 0.
        bits = (excess * 4.0 + 2.0).apply("Clip", 0.0, 1.0)
        weight = (self.readout.average * self.settings.score_unit).astype(FLOAT32)
        scores = Linear()(bits.node, Constant(weight, "readout.weight"), name="readout")
        return Graph.between(frame.node, scores)


def require_classes(classes: int) -> None:
    if not 2 <= classes <= _MOST_CLASSES:
        count = f"{classes} class" + "es" * (classes != 1)
        raise InputError(f"an SPLR-ELM takes 2 to {_MOST_CLASSES} classes, not {count}")


def _flat(frames: Array) -> Array:
    return frames.reshape(len(frames), math.prod(frames.shape[1:]))


def _pieces(rows: Array) -> list[Array]:
    return np.split(rows, range(_FRAMES_AT_ONCE, len(rows), _FRAMES_AT_ONCE))
