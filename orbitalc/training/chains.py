"""Trains each long run of light layers as compiled C, one trial at a time while it is in cache.

PyTorch is left the arithmetic on weights, and BatchNorm's statistics. Those need the whole batch,
so in training mode a run is cut ahead of each BatchNorm, and gives each trial's moments there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.graph import Constant, Graph, Node, Shape, Value, ancestors
from orbitalc.ops import BatchNorm, Conv, Dropout, Pool, Rearrange, Reshape, Unary, Window
from orbitalc.ops.correlation import Correlation
from orbitalc.ops.term import Term
from orbitalc.training.compiled import Compiled
from orbitalc.training.kernels import dropout_mask
from orbitalc.training.reordering import SpatialFirst, TrainingOp, normalizing
from orbitalc.training.spectral import Moments, window_moments

with needs_train_extra():
    import torch
    from torch import Tensor

# Below this many elements in a run's largest tensor, a build takes longer than it can save.
_FEWEST_ELEMENTS = 4096
# A weight's gradient is a direct sum, which loses to PyTorch's FFT past this much for each element.
_MOST_MACS = 400


def with_chains(graph: Graph) -> Graph:
    def suits(node: Node) -> bool:
        op = node.op
        if isinstance(op, SpatialFirst):
            # Its BatchNorm's statistics give the input no gradient, so that must need none.
            learned = any(earlier.constants for earlier in ancestors([node.source]))
            return not learned and all(map(_is_light, _convolutions(op, node)))
        if isinstance(op, Conv):
            return _is_light(node)
        if isinstance(op, Pool):
            # The backward pass rounds in its own way, and would not find a stored maximum again.
            return op.average
        return isinstance(op, BatchNorm | Unary | Dropout | Rearrange | Reshape)

    def continues(node: Node) -> bool:
        if not (node is not graph.input and suits(node) and graph.is_private(node)):
            return False
        (user,) = graph.users[node]
        return suits(user) and not isinstance(user.op, SpatialFirst)

    def build(old: Node, inputs: tuple[Value, ...]) -> Node:
        last = old.on(*inputs)
        if continues(old) or not suits(old):
            return last
        layers = [last]
        while continues(old := old.source):
            layers.insert(0, layers[0].source)
        working = [node for node in layers if not isinstance(node.op, Rearrange | Reshape)]
        if len(working) < 2 or max(node.size for node in working) < _FEWEST_ELEMENTS:
            return last
        chain = _Chain(layers)
        return Chain(last.shape, chain)(layers[0].source, *chain.constants, name=last.name)

    return graph.map(build)


def _is_light(conv: Node) -> bool:
    assert isinstance(conv.op, Conv)
    cheap = conv.op.macs(conv) <= _MOST_MACS * (conv.size + conv.source.size)
    return cheap and conv.op.time.stride == 1 and conv.constants[0].array.size <= conv.size


def _convolutions(op: SpatialFirst, node: Node) -> list[Node]:
    """What the pair runs as, with weights of the right shapes."""
    filters, rows, taps = node.shape[0], Window(node.source.shape[1]), op.window.taps
    if not op.is_depthwise(node):
        merged = Constant(np.zeros((filters, 1, rows.taps, taps)))
        return [Conv(rows, op.window)(node.source, merged)]
    mixed = Conv(rows)(node.source, Constant(np.zeros((filters, 1, rows.taps, 1))))
    kernels = Constant(np.zeros((filters, 1, 1, taps)))
    return [mixed, Conv(time=op.window, groups=filters)(mixed, kernels)]


@dataclass(frozen=True)
class Chain(TrainingOp):
    """Inputs: the tensor, then the constants of the layers."""

    layers: _Chain

    def torch(self, node: Node, *inputs: Tensor, training: bool = False) -> Tensor:
        x, *constants = inputs
        call = _Call(dict(zip(self.layers.constants, constants, strict=True)), x)
        for piece in self.layers.in_training if training else self.layers.in_inference:
            tensors = {"x": call.x}
            for feed in piece.feeds:
                tensors |= feed(call)
            outputs = list(piece.compiled(tensors))
            call.x, call.moments = outputs.pop(0) if piece.gives_x else call.x, outputs
        return call.x


@dataclass
class _Call:
    """What one forward pass has so far."""

    constants: dict[Constant, Tensor]
    x: Tensor
    moments: Sequence[Tensor] = ()

    def of(self, node: Node) -> list[Tensor]:
        return [self.constants[constant] for constant in node.constants]


@dataclass
class _Piece:
    """Each of `feeds` gives some of the compiled function's arguments."""

    compiled: Compiled = field(default_factory=Compiled)
    feeds: list[Callable[[_Call], dict[str, Tensor]]] = field(default_factory=list)
    gives_x: bool = True

    def by_filter(self, name: str, x: Term) -> Term:
        return self.compiled.given(name, (x.shape[0], *[1] * (len(x.shape) - 1)))


class _Chain:
    def __init__(self, layers: Sequence[Node]) -> None:
        self._layers = layers
        self.constants = list(dict.fromkeys(c for node in layers for c in node.constants))

    @cached_property
    def in_training(self) -> list[_Piece]:
        return self._pieces(training=True)

    @cached_property
    def in_inference(self) -> list[_Piece]:
        return self._pieces(training=False)

    def _pieces(self, training: bool) -> list[_Piece]:
        pieces = [_Piece()]
        x = pieces[0].compiled.given("x", self._layers[0].source.shape)
        for at, node in enumerate(self._layers):
            if training and isinstance(node.op, BatchNorm):
                pieces[-1].gives_x = bool(x.node.inputs)
                pieces[-1].compiled.finish(*[x] * pieces[-1].gives_x, *_moments(x))
                pieces.append(_Piece())
                x = pieces[-1].compiled.given("x", x.shape)
            x = _layer(node, x, f"layer{at}", pieces[-1], training)
        pieces[-1].compiled.finish(x)
        return pieces


def _moments(x: Term) -> tuple[Term, Term]:
    """Each filter's mean and variance within one trial."""

    def mean(term: Term) -> Term:
        for axis in reversed(range(1, len(x.shape))):
            term = term.reduced("Mean", axis)
        return term

    centre = mean(x)
    return centre, mean((x - centre).apply("Pow", 2.0))


def _layer(node: Node, x: Term, name: str, piece: _Piece, training: bool) -> Term:
    op, bias = node.op, f"{name} bias"
    if isinstance(op, SpatialFirst):
        return _spatial_first(op, node, x, name, piece, training)
    if isinstance(op, Conv):
        piece.feeds.append(lambda call: dict(zip((name, bias), call.of(node), strict=False)))
        x = piece.compiled.convolved(x, node, name)
        return x + piece.by_filter(bias, x) if node.constants[1:] else x
    if isinstance(op, BatchNorm):

        def affine(call: _Call) -> dict[str, Tensor]:
            batch = _batch_moments(call.moments, node.size // node.shape[0]) if training else None
            return dict(zip((name, bias), normalizing(op, call.of(node), batch), strict=True))

        piece.feeds.append(affine)
        return x * piece.by_filter(name, x) + piece.by_filter(bias, x)
    if not isinstance(op, Dropout):
        return x.then(op)
    if training:
        piece.feeds.append(lambda call: {name: dropout_mask((len(call.x), node.size), op.ratio)})
        return x * piece.compiled.given(name, x.shape)
    return x


def _batch_moments(by_trial: Sequence[Tensor], each: int) -> Moments:
    means, variances = by_trial
    between, mean = torch.var_mean(means.flatten(1), 0, correction=0)
    return mean, variances.flatten(1).mean(0) + between, len(means) * each


def _spatial_first(
    op: SpatialFirst, node: Node, x: Term, name: str, piece: _Piece, training: bool
) -> Term:
    convolutions, bias = _convolutions(op, node), f"{name} bias"
    names = [f"{name} {at}" for at in range(len(convolutions))]

    def weights(call: _Call) -> dict[str, Tensor]:
        def moments(kernels: Tensor) -> Moments:
            (lagged,) = _autocorrelation(node.source.shape, op.window.taps)({"x": call.x})
            autocorrelation = lagged.flatten(0, -2).sum(0, dtype=torch.float64)
            return window_moments(call.x.flatten(1, 2), op.window, autocorrelation, kernels)

        *weights, offsets = op.weights(node, call.of(node), moments if training else None)
        return dict(zip(names, weights, strict=True)) | {bias: offsets}

    piece.feeds.append(weights)
    for conv, weight in zip(convolutions, names, strict=True):
        x = piece.compiled.convolved(x, conv, weight)
    return x + piece.by_filter(bias, x)


@cache
def _autocorrelation(shape: Shape, lags: int) -> Compiled:
    """Of each electrode alone, so that float32 adds up few terms."""
    compiled, signals = Compiled(), math.prod(shape[:-1])
    x = compiled.given("x", shape).reshaped(signals, 1, shape[-1])
    sliding = Conv(time=Window(lags, behind=lags - 1), groups=signals)
    return compiled.finish(x.then(Correlation(sliding), x))
