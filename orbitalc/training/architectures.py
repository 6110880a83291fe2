"""EEGNet and ShallowConvNet as graphs of textbook layers, sized from the data."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import Array, Constant, Graph, Node, Role
from orbitalc.ops import BatchNorm, Conv, Dropout, Linear, Pool, Unary, Window, placeholder
from orbitalc.ops.layout import rearrange, reshape

ARCHITECTURES = ("eegnet", "shallow")


@dataclass(frozen=True)
class Blueprint:
    graph: Graph
    max_norms: dict[Constant, float]  # the longest that each filter of these weights may be


def build(architecture: str, shape: tuple[int, int], n_classes: int, seed: int) -> Blueprint:
    if architecture not in ARCHITECTURES:
        raise InputError(
            f"there is no architecture {architecture!r}; choose from {', '.join(ARCHITECTURES)}"
        )
    stack = _Stack(shape, seed)
    shortest = 32 if architecture == "eegnet" else 99
    if shape[1] < shortest:
        raise InputError(f"{architecture} needs at least {shortest} samples, not {shape[1]}")
    if architecture == "eegnet":
        stack.conv("temporal", 8, time=_same(64))
        stack.normalize("temporal_norm")
        stack.conv("spatial", 16, rows=Window(shape[0]), groups=8, max_norm=1.0)
        stack.normalize("spatial_norm")
        stack.add(Unary("Elu", (1.0,)), Pool(time=Window(4, 4)), Dropout(0.25))
        stack.conv("depthwise", 16, time=_same(16), groups=16)
        stack.conv("pointwise", 16)
        stack.normalize("pointwise_norm")
        stack.add(Unary("Elu", (1.0,)), Pool(time=Window(8, 8)), Dropout(0.25))
        return stack.classify(n_classes, 0.25)
    stack.conv("temporal", 40, time=Window(25), max_norm=2.0)
    stack.conv("spatial", 40, rows=Window(shape[0]), max_norm=2.0)
    stack.normalize("spatial_norm")
    stack.add(Unary("Pow", (2.0,)), Pool(time=Window(75, 15)))
    stack.add(Unary("Clip", (1e-6, math.inf)), Unary("Log"), Dropout(0.5))
    return stack.classify(n_classes, 0.5)


def _same(taps: int) -> Window:
    return Window(taps, ahead=(taps - 1) // 2, behind=taps // 2)


class _Stack:
    """Layers in a row, initialized as PyTorch does."""

    def __init__(self, shape: tuple[int, int], seed: int) -> None:
        self.input = placeholder(*shape)
        self.top: Node = rearrange(self.input, [None, 0, 1])
        self.random = np.random.default_rng(seed)
        self.max_norms: dict[Constant, float] = {}

    def add(self, *ops: Unary | Pool | Dropout) -> None:
        for op in ops:
            self.top = op(self.top)

    def conv(
        self,
        name: str,
        filters: int,
        rows: Window = Window(),  # noqa: B008
        time: Window = Window(),  # noqa: B008
        groups: int = 1,
        max_norm: float | None = None,
    ) -> None:
        shape = (filters, self.top.shape[0] // groups, rows.taps, time.taps)
        self.top = Conv(rows, time, groups)(
            self.top, self._weight(name, shape, max_norm), name=name
        )

    def normalize(self, name: str) -> None:
        ones, zeros = np.ones(self.top.shape[0]), np.zeros(self.top.shape[0])
        self.top = BatchNorm()(
            self.top,
            _constant(ones, f"{name}.weight"),
            _constant(zeros, f"{name}.bias"),
            _constant(zeros, f"{name}.running_mean", "statistic"),
            _constant(ones, f"{name}.running_var", "statistic"),
            name=name,
        )

    def classify(self, n_classes: int, max_norm: float) -> Blueprint:
        weight = self._weight("classifier", (n_classes, self.top.size), max_norm)
        bias = _constant(np.zeros(n_classes), "classifier.bias")
        logits = Linear()(reshape(self.top, (self.top.size,)), weight, bias, name="classifier")
        return Blueprint(Graph.between(self.input, logits), self.max_norms)

    def _weight(self, name: str, shape: tuple[int, ...], max_norm: float | None) -> Constant:
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        weight = _constant(self.random.uniform(-bound, bound, shape), f"{name}.weight")
        if max_norm:
            self.max_norms[weight] = max_norm
        return weight


def _constant(values: Array, name: str, role: Role = "weight") -> Constant:
    return Constant(values.astype(np.float32), name, role)
