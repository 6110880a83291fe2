"""Builds a row of textbook layers, and notes how each weight may move."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from orbitalc.graph import Array, Constant, Graph, Node, Role, Shape
from orbitalc.ops import BatchNorm, Conv, Linear, Op, placeholder
from orbitalc.ops.layout import rearrange, reshape


@dataclass(frozen=True, eq=False)
class Loan:
    """Flat `kernels`, any share of which each filter of a weight may learn to add, at its pace."""

    kernels: Array
    paces: Array


@dataclass(frozen=True)
class Handling:
    """`pace` multiplies a weight's learning rate. No filter of it may be longer than `max_norm`."""

    pace: float = 1.0
    max_norm: float | None = None
    loan: Loan | None = None


class Stack:
    """Weights start as PyTorch's do. If `paced`, each moves in proportion to its starting size."""

    def __init__(self, shape: Shape, random: np.random.Generator, paced: bool) -> None:
        self.input = placeholder(*shape)
        self.top: Node = rearrange(self.input, [None, 0, 1])
        self.random, self.paced = random, paced
        self.handling: dict[Constant, Handling] = {}

    @property
    def graph(self) -> Graph:
        return Graph.between(self.input, self.top)

    def add(self, *ops: Op) -> None:
        for op in ops:
            self.top = op(self.top)

    def conv(
        self,
        name: str,
        op: Conv,
        filters: int,
        max_norm: float | None = None,
        start: Array | None = None,
    ) -> None:
        """`start` holds starting values for some or all of the first filters."""
        values = self._uniform((filters, self.top.shape[0] // op.groups, *op.each("taps")))
        if start is not None:
            values[: len(start)] = start.reshape(-1, *values.shape[1:])
        pace = 1 / math.sqrt(values[0].size)
        self.top = op(self.top, self._weight(f"{name}.weight", values, pace, max_norm), name=name)

    def normalize(
        self, name: str, gain: float = 1.0, shift: float = 0.0, pace: float = 1.0
    ) -> None:
        ones, zeros = np.ones(self.top.shape[0]), np.zeros(self.top.shape[0])
        self.top = BatchNorm()(
            self.top,
            self._weight(f"{name}.weight", ones * gain, pace),
            self._weight(f"{name}.bias", ones * shift, pace),
            _constant(f"{name}.running_mean", zeros, "statistic"),
            _constant(f"{name}.running_var", ones, "statistic"),
            name=name,
        )

    def weigh_time(self, pace: float) -> None:
        """One learned weighting of time for all filters. `merged_classifier` takes it out again."""
        bins = self.top.shape[-1]
        weight = self._weight("time.weight", np.full((1, bins), 1 / bins), pace / bins)
        self.top = Linear()(self.top, weight, name="time")

    def classify(self, n_classes: int, max_norm: float, pace: float = 1.0) -> None:
        # With filters that already carry signal, a random classifier would only mislead them.
        values = self._uniform((n_classes, self.top.size)) * (not self.paced)
        weight = self._weight("classifier.weight", values, pace, max_norm)
        bias = self._weight("classifier.bias", np.zeros(n_classes), 1.0)
        self.top = Linear()(reshape(self.top, (self.top.size,)), weight, bias, name="classifier")

    def _uniform(self, shape: Shape) -> Array:
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        return self.random.uniform(-bound, bound, shape)

    def _weight(
        self, name: str, values: Array, pace: float, max_norm: float | None = None
    ) -> Constant:
        weight = _constant(name, values, "weight")
        self.handling[weight] = Handling(pace if self.paced else 1.0, max_norm)
        return weight


def merged_classifier(graph: Graph) -> Graph:
    """Multiplies a weighting of time into the classifier, which leaves one textbook dense layer."""
    (classifier,) = graph.outputs
    weighting = classifier.source.source
    if not isinstance(weighting.op, Linear):
        return graph
    (weight, bias), features = classifier.constants, weighting.source
    merged = weight.holding(np.kron(weight.array, weighting.constants[0].array))
    flat = reshape(features, (features.size,))
    return Graph.between(graph.input, classifier.on(flat, merged, bias))


def _constant(name: str, values: Array, role: Role) -> Constant:
    return Constant(values.astype(np.float32), name, role)
