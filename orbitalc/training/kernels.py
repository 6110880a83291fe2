"""The steps of training that move the most memory, with gradients written out by hand.

Autograd would keep a batch-sized tensor for each small operation. Fresh pages and cache misses
then cost more than the arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from orbitalc.frontend.torch_extra import needs_train_extra

with needs_train_extra():
    import torch
    from torch import Tensor
    from torch.autograd.function import Function, once_differentiable

# Samples in each piece of a batch, so that the piece's intermediates stay in cache.
_PIECE = 1 << 17
_LEVELS = 1 << 16


def pieces(*tensors: Tensor) -> zip[tuple[Tensor, ...]]:
    """The tensors cut alike along the batch axis. The first decides where. A GPU wants no cuts."""
    first = tensors[0]
    trials = max(_PIECE // first[0].numel() if first.is_cpu else len(first), 1)
    return zip(*(tensor.split(trials) for tensor in tensors), strict=True)


class FilterBins(Function):
    """irfft(mixing @ bins * response), unscaled, cut to `outputs` samples, plus `offsets`."""

    @staticmethod
    def forward(
        context: Any,
        bins: Tensor,
        response: Tensor,
        mixing: Tensor | None,
        offsets: Tensor,
        outputs: int,
    ) -> Tensor:
        context.save_for_backward(bins, response, mixing)
        result = offsets.new_empty(len(bins), len(response), outputs)
        for out, some in pieces(result, bins):
            samples = torch.fft.irfft(_mixed(mixing, some) * response, norm="forward")
            torch.add(samples[..., :outputs], offsets[:, None], out=out)
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        bins, response, mixing = context.saved_tensors
        wants_bins, wants_response, wants_mixing, *_ = context.needs_input_grad
        # Every bin but the first and the last also stands for its mirror image.
        copies = gradient.new_full(bins.shape[-1:], 2)
        copies[0] = copies[-1] = 1
        backwards, size = response.conj() * copies, 2 * (len(copies) - 1)
        for_bins, for_response = [], torch.zeros_like(response)
        for_mixing = torch.zeros_like(mixing) if wants_mixing else None
        for_offsets = gradient.new_zeros(len(response))
        for some_gradient, some in pieces(gradient, bins):
            spectrum = torch.fft.rfft(some_gradient, size)
            for_offsets += spectrum[..., 0].real.sum(0)
            if wants_response:
                for_response += torch.linalg.vecdot(_mixed(mixing, some), spectrum, dim=0)
            spectrum *= backwards
            if for_mixing is not None:
                for_mixing += (_planes(some) @ _planes(spectrum).mT).sum(0).T
            if wants_bins:
                for_bins.append(_mixed(None if mixing is None else mixing.T, spectrum))
        joined = torch.cat(for_bins) if wants_bins else None
        return joined, for_response * copies, for_mixing, for_offsets, None


def _planes(bins: Tensor) -> Tensor:
    return torch.view_as_real(bins).flatten(2)


def _mixed(mixing: Tensor | None, bins: Tensor) -> Tensor:
    if mixing is None:
        return bins
    planes = torch.bmm(mixing.expand(len(bins), -1, -1), _planes(bins))
    return torch.view_as_complex(planes.unflatten(2, (-1, 2)))


def run_means(x: Tensor, run: int) -> Tensor:
    """The mean of each `run` samples. A matrix product is faster than pooling or `mean`."""
    return (x.reshape(-1, run) @ x.new_full((run, 1), 1 / run)).view(*x.shape[:-1], -1)


class EluRunMeans(Function):
    """`run_means` of an ELU, which is exp(min(x, 0)) + max(x, 0) - 1. That exp is its slope."""

    @staticmethod
    def forward(context: Any, x: Tensor, run: int, used: int) -> Tensor:
        slopes = x[..., :used].clamp(max=0).exp_()
        context.save_for_backward(slopes)
        context.shape, context.run = x.shape, run
        parts = pieces(x[..., :used], slopes)
        return torch.cat([run_means(some.relu().add_(slope), run) for some, slope in parts]).sub_(1)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (slopes,) = context.saved_tensors
        result, used = slopes.new_empty(context.shape), slopes.shape[-1]
        result[..., used:] = 0
        share = slopes.new_full((1, context.run), 1 / context.run)
        for out, slope, some in pieces(result[..., :used], slopes, gradient):
            torch.mul((some.reshape(-1, 1) @ share).view(slope.shape), slope, out=out)
        return result, None, None


def dropout_mask(shape: Sequence[int], ratio: float, device: torch.device | None = None) -> Tensor:
    """Makes four decisions from each random number, where PyTorch makes one."""
    dropped = min(round(ratio * _LEVELS), _LEVELS - 1)
    count = math.prod(shape)
    words = torch.empty(-(-count // 4), dtype=torch.int64, device=device).random_(-(1 << 63), None)
    levels = words.view(torch.int16)[:count].view(*shape).float()
    return levels.ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))


class ContiguousGradient(Function):
    """Without it, a batched product copies its transposed gradient matrix by matrix."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return gradients[0].contiguous()
