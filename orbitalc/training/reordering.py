"""Rewrites a graph into one that trains faster and holds the very same constants.

The compiler's own rewrites compute new weights once, which would untie a temporal filter from the
spatial filters that share it. These operators combine the original weights in every step instead,
so outputs, gradients and running statistics are the original's. They exist only in PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.graph import Graph, Node, Private, Shape
from orbitalc.ops import BatchNorm, Conv, Dropout, Op, Pool, Unary, Window
from orbitalc.training.kernels import EluRunMeans, dropout_mask, run_means
from orbitalc.training.spectral import Moments, Spectrum

with needs_train_extra():
    import torch
    from torch import Tensor
    from torch.nn import functional

# What the FFT route costs in direct multiply-adds: for each pair of channels, and for each channel.
_PAIR_COST, _CHANNEL_COST = 10, 100
_FEWEST_DEPTHWISE_TAPS = 6


def with_spatial_first(graph: Graph) -> Graph:
    """It goes first, or the temporal half of a pair would be taken as a layer of its own."""
    return graph.rewrite([_spatial_first])


def with_quick_layers(graph: Graph) -> Graph:
    return graph.rewrite([_long_filter, _pool_by_runs, _quick_dropout])


def normalizing(
    norm: BatchNorm, constants: Sequence[Tensor], batch: Moments | None
) -> tuple[Tensor, Tensor]:
    """A BatchNorm's factor and offset. With a batch's moments, it also updates its statistics."""
    scale, shift, mean, variance = constants
    if batch:
        with torch.no_grad():
            mean.lerp_(batch[0], 1 - norm.momentum)
            variance.lerp_(batch[1] * batch[2] / (batch[2] - 1), 1 - norm.momentum)
        mean, variance, _ = batch
    factor = scale * torch.rsqrt(variance + norm.epsilon)
    return factor, shift - mean * factor


@dataclass(frozen=True)
class TrainingOp(Op):
    depends_on_mode: ClassVar[bool] = True  # which also keeps torch.fx from tracing into it
    shape: Shape

    def infer(self, *shapes: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class SpatialFirst(TrainingOp):
    """A temporal convolution, perhaps a BatchNorm, and a spatial one over all electrodes.

    Inputs: the tensor, then the constants of those layers in order.
    """

    window: Window
    temporal_bias: bool
    norm: BatchNorm | None

    def is_depthwise(self, node: Node) -> bool:
        """Whether each spatial filter reads one temporal filter."""
        return node.constants[1 + self.temporal_bias + 4 * bool(self.norm)].shape[1] == 1

    def weights(
        self, node: Node, constants: Sequence[Tensor], moments: Callable[[Tensor], Moments] | None
    ) -> tuple[Tensor, ...]:
        """Each output's spatial and temporal filter, or else its merged kernel. Then offsets."""
        temporal, *rest = constants
        kernels = temporal.flatten(1)
        offsets = rest.pop(0) if self.temporal_bias else kernels.new_zeros(len(kernels))
        if self.norm:
            batch = moments(kernels) if moments else None
            batch = batch and (batch[0] + offsets, *batch[1:])
            (factor, shift), rest = normalizing(self.norm, rest[:4], batch), rest[4:]
            kernels, offsets = kernels * factor[:, None], offsets * factor + shift
        spatial, *bias = rest
        _, depth, electrodes, _ = spatial.shape
        mixing = spatial.view(len(kernels) // depth, -1, depth, electrodes)
        kernels = kernels.view(len(mixing), depth, -1)
        offsets = sum(bias, (mixing.sum(3) * offsets.view(-1, 1, depth)).sum(2).flatten())
        if self.is_depthwise(node):
            return (
                mixing.flatten(0, 2),
                kernels.expand(-1, mixing.shape[1], -1).flatten(0, 1),
                offsets,
            )
        return torch.einsum("gofe,gft->goet", mixing, kernels).flatten(0, 1), offsets

    def torch(self, node: Node, *inputs: Tensor, training: bool = False) -> Tensor:
        spectrum = Spectrum(inputs[0].flatten(1, 2), self.window)
        moments = spectrum.moments if training else None
        *mixing, kernels, offsets = self.weights(node, inputs[1:], moments)
        y = (
            spectrum.filtered(kernels, offsets, *mixing)
            if mixing
            else spectrum.convolved(kernels, offsets)
        )
        return y.unsqueeze(2)


@dataclass(frozen=True)
class LongFilter(TrainingOp):
    """A convolution along time, on each row alone or on all rows at once."""

    conv: Conv

    def torch(self, node: Node, *inputs: Tensor, training: bool = False) -> Tensor:
        x, weight, *bias = inputs
        rows = self.shape[1]
        signals = x.transpose(1, 2).flatten(0, 1) if rows > 1 else x.flatten(1, 2)
        spectrum, kernels = Spectrum(signals, self.conv.time), weight.flatten(1, 2)
        offsets = bias[0] if bias else weight.new_zeros(len(weight))
        if kernels.shape[:2] == (self.conv.groups, 1):
            y = spectrum.filtered(kernels[:, 0], offsets)
        else:
            y = spectrum.convolved(kernels, offsets, self.conv.groups)
        return y.unflatten(0, (-1, rows)).transpose(1, 2)


@dataclass(frozen=True)
class RunPool(TrainingOp):
    """An average over time, perhaps of an ELU. Each run that windows share is summed once."""

    pool: Pool
    of_elu: bool

    def torch(self, node: Node, *inputs: Tensor, training: bool = False) -> Tensor:
        (x,), run, time = inputs, self.pool.run, self.pool.time
        used = (self.shape[2] - 1) * time.stride + time.taps
        runs = EluRunMeans.apply(x, run, used) if self.of_elu else run_means(x[..., :used], run)
        if time.taps == time.stride:
            return runs
        return functional.avg_pool2d(runs, (1, time.taps // run), (1, time.stride // run))


@dataclass(frozen=True)
class QuickDropout(TrainingOp):
    ratio: float

    def torch(self, node: Node, *inputs: Tensor, training: bool = False) -> Tensor:
        (x,) = inputs
        return x * dropout_mask(x.shape, self.ratio, x.device) if training else x


def _is_plain(window: Window) -> bool:
    return window.stride == window.dilation == 1


def _spatial_first(node: Node, private: Private) -> Node | None:
    if not (isinstance(node.op, Conv) and node.op.time.is_identity and private(node.source)):
        return None
    middle = node.source
    norm = middle.op if isinstance(middle.op, BatchNorm) else None
    first = middle.source if norm else middle
    if not (
        isinstance(first.op, Conv)
        and private(first)
        and first.source.shape[0] == 1
        and first.op.rows.is_identity
        and _is_plain(first.op.time)
        and node.op.rows.covers(first.shape[1])
    ):
        return None
    op = SpatialFirst(node.shape, first.op.time, len(first.constants) > 1, norm)
    between = middle.constants if norm else ()
    return op(*first.inputs, *between, *node.constants, name=node.name)


def _long_filter(node: Node, private: Private) -> Node | None:
    conv = node.op
    if not (isinstance(conv, Conv) and _is_plain(conv.time)):
        return None
    if not (conv.rows.is_identity or conv.rows.covers(node.source.shape[1])):
        return None
    filters, pairs = node.shape[0], math.prod(node.inputs[1].shape[:3])
    channels = filters + node.source.shape[0] * conv.rows.taps
    if pairs == conv.groups:
        wins = conv.time.taps >= _FEWEST_DEPTHWISE_TAPS
    else:
        wins = pairs * conv.time.taps > pairs * _PAIR_COST + channels * _CHANNEL_COST
    return LongFilter(node.shape, conv)(*node.inputs, name=node.name) if wins else None


def _pool_by_runs(node: Node, private: Private) -> Node | None:
    pool = node.op
    if not (isinstance(pool, Pool) and pool.average and pool.rows.is_identity and pool.run > 1):
        return None
    of_elu = node.source.op == Unary("Elu", (1.0,)) and private(node.source)
    source = node.source.source if of_elu else node.source
    return RunPool(node.shape, pool, of_elu)(source, name=node.name)


def _quick_dropout(node: Node, private: Private) -> Node | None:
    if not isinstance(node.op, Dropout):
        return None
    return QuickDropout(node.shape, node.op.ratio)(node.source, name=node.name)
