"""Fourier transforms whose spectrum is used as features, read as layers with fixed weights."""

from __future__ import annotations

import numpy as np

from orbitalc.graph import Array, Constant, Node
from orbitalc.ops.base import check_axis, require
from orbitalc.ops.conv import Conv
from orbitalc.ops.layout import rearrange, reshape
from orbitalc.ops.linear import Linear
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.window import Window

LONGEST_TRANSFORM = 4096


def dft_axis(node: OnnxNode) -> int:
    return node.axis(int(node.scalar("axis", 2, -2 if node.opset >= 20 else 1)))


def _check_length(length: int) -> None:
    require(length <= LONGEST_TRANSFORM, f"it is longer than the limit of {LONGEST_TRANSFORM}")


def _basis(length: int, parts: int) -> Array:
    """Every input with a single 1, as complex signals. `parts` is 1 for real input, or 2."""
    _check_length(length)
    return np.kron(np.eye(length), np.array([[1], [1j]])[:parts])


def _matrix(responses: Array, name: str) -> Constant:
    """The weight whose columns are these responses, with complex values as pairs."""
    pairs = (
        np.stack([responses.real, responses.imag], -1) if np.iscomplexobj(responses) else responses
    )
    weight = np.ascontiguousarray(pairs.reshape(len(responses), -1).T, np.float32)
    return Constant(weight, f"{name}.basis", "fixed")


@reads("DFT")
def _read_dft(node: OnnxNode) -> Node:
    x, axis, last = node.x, dft_axis(node), len(node.x.shape) - 1
    inverse, onesided, size = node.get("inverse", 0), node.get("onesided", 0), x.shape[axis]
    length = int(node.scalar("dft_length", 1, 2 * (size - 1) if inverse and onesided else size))
    _check_length(length)
    basis = _basis(size, x.shape[-1])
    if inverse:
        responses = (np.fft.irfft if onesided else np.fft.ifft)(basis, length)
    else:
        responses = np.fft.fft(basis, length)[:, : length // 2 + 1 if onesided else length]
    order = [*(other for other in range(last) if other != axis), axis, last]
    x = rearrange(x, order)
    y = Linear()(
        reshape(x, (*x.shape[:-2], len(basis))), _matrix(responses, node.name), name=node.name
    )
    y = reshape(y, (*x.shape[:-2], responses.shape[1], y.shape[-1] // responses.shape[1]))
    return rearrange(y, np.argsort(order).tolist())


@reads("STFT")
def _read_stft(node: OnnxNode) -> Node:
    signals, samples, parts = (*node.x.shape, 1)[:3]
    window = node.weight(2).array if node.has(2) else None
    length = int(node.scalar("frame_length", 3, samples if window is None else len(window)))
    responses = np.fft.fft(_basis(length, parts) * (1 if window is None else window))
    bins = length // 2 + 1 if node.get("onesided", 1) else length
    matrix = _matrix(responses[:, :bins], node.name)
    weight = matrix.holding(matrix.array.reshape(-1, 1, length, parts).transpose(0, 3, 1, 2))
    x = rearrange(reshape(node.x, (signals, samples, parts)), [2, 0, 1])
    frames = Window(length, int(node.scalar("frame_step", 1, 1)))
    check_axis(abs(frames.stride))
    y = Conv(time=frames)(x, weight, name=node.name)
    return rearrange(reshape(y, (bins, 2, *y.shape[1:])), [2, 3, 0, 1])
