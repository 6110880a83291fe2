"""Reads FFT, product, inverse FFT as the fixed FIR filter that it is.

Exporters spell the complex product in many ways, so it is measured and not matched: an impulse
goes through to give the taps, and two other signals confirm that the taps explain the output.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx

from orbitalc.frontend.folding import evaluate
from orbitalc.frontend.folding_work import TooMuchWorkError, Work
from orbitalc.frontend.limits import check_size
from orbitalc.graph import Array, Constant, Node, Shape
from orbitalc.ops import Conv, Expand, Pad, Rearrange, Window
from orbitalc.ops.indexing import pad, take
from orbitalc.ops.layout import rearrange, reshape
from orbitalc.ops.reader import OnnxNode
from orbitalc.ops.spectral import dft_axis

_NEGLIGIBLE_TAP = 1e-6  # of the largest; float32 spectra leave noise of about 1e-8


class NotAFilterError(Exception):
    """The spectra from the DFTs with these outputs are used for something else."""

    def __init__(self, *spectra: Spectrum) -> None:
        self.origins = {spectrum.origin for spectrum in spectra}


@dataclass(frozen=True)
class Spectrum:
    """A tensor between the two transforms, known by its response to each of `stimuli`."""

    origin: str
    signal: Node
    axis: int
    stimuli: tuple[Array, ...]
    responses: tuple[Array, ...]

    @property
    def shape(self) -> Shape:
        return self.responses[0].shape


def begin(node: OnnxNode, origin: str) -> Spectrum | Node:
    """Stands in for the input of a DFT, if that could be the start of a filter."""
    x, axis = node.x, dft_axis(node)
    if x.shape[-1] != 1 or node.get("inverse", 0):
        return x
    x = pad(x, axis, 0, int(node.scalar("dft_length", 1, x.shape[axis])) - x.shape[axis])
    check_size((3, *x.shape, 2))  # three complex responses
    impulse = np.zeros(x.shape)
    np.moveaxis(impulse, axis, 0)[0] = 1
    noise = np.random.default_rng(0).standard_normal((2, *x.shape))
    stimuli = impulse, noise[0], noise[1] * 1e3
    return Spectrum(origin, x, axis, stimuli, stimuli)


def step(
    node: onnx.NodeProto, inputs: Mapping[str, Spectrum | Node | Constant], opset: int, work: Work
) -> list[Spectrum]:
    spectra = [value for value in inputs.values() if isinstance(value, Spectrum)]
    mixed = any(isinstance(value, Node) for value in inputs.values())
    if mixed or len({spectrum.origin for spectrum in spectra}) > 1:
        raise NotAFilterError(*spectra)

    def response(value: Spectrum | Node | Constant, stimulus: int) -> Array:
        if isinstance(value, Spectrum):
            return value.responses[stimulus]
        assert isinstance(value, Constant)
        return value.array.astype(float) if value.dtype.kind == "f" else value.array

    first = spectra[0]
    try:
        runs = [
            evaluate(node, {name: response(x, at) for name, x in inputs.items()}, opset, work)
            for at in range(len(first.stimuli))
        ]
    except TooMuchWorkError:  # these are a network's layers, so the transform is one too
        raise NotAFilterError(*spectra) from None
    return [replace(first, responses=responses) for responses in zip(*runs, strict=True)]


def finish(result: Spectrum, name: str) -> Node:
    """The convolution that gives the output of the inverse DFT."""
    x, axis = result.signal, result.axis
    shape = (*result.shape[:-1], 1)
    same_axes = len(shape) == len(x.shape) and shape[axis] == x.shape[axis]
    if not (same_axes and all(n in (1, m) for n, m in zip(x.shape, shape, strict=True))):
        raise NotAFilterError(result)
    taps = result.responses[0][..., :1]
    for stimulus, response in zip(result.stimuli, result.responses, strict=True):
        product = np.fft.fft(stimulus, axis=axis) * np.fft.fft(taps, axis=axis)
        filtered = np.fft.ifft(product, axis=axis)
        expected = np.concatenate([filtered.real, filtered.imag], -1)[..., : result.shape[-1]]
        if not np.abs(response - expected).max() <= 1e-5 * np.abs(expected).max():
            raise NotAFilterError(result)
    taps = np.moveaxis(taps, axis, -1).reshape(-1, shape[axis])
    order = [*(other for other in range(len(shape)) if other != axis), axis]
    x = rearrange(x if x.shape == shape else Expand(shape)(x), order)
    y = reshape(_circular(x, taps, name), x.shape)
    y = rearrange(y, np.argsort(order).tolist())
    return pad(y, len(shape) - 1, 0, result.shape[-1] - 1)


def _circular(x: Node, taps: Array, name: str) -> Node:
    """Circular convolution of each row of `x` with the same row of `taps`."""
    rows, length = taps.shape
    size = np.abs(taps).max(0)
    delays = np.flatnonzero(size >= _NEGLIGIBLE_TAP * size.max())
    widest_gap = int(np.argmax(np.diff(delays, append=delays[0] + length)))
    last = int(delays[widest_gap])
    count = (last - int(delays[(widest_gap + 1) % len(delays)])) % length + 1
    kernel = taps[:, last - np.arange(count)].astype(np.float32)
    if (kernel == kernel[0]).all():
        kernel = kernel[:1]
    ahead, behind = last, count - 1 - last
    signal, zeros_ahead, zeros_behind = _without_zeros(x)
    planes = len(kernel), rows // len(kernel), -1
    if ahead <= zeros_behind and behind <= zeros_ahead:  # only zeros wrap around
        x, ahead, behind = signal, ahead + zeros_ahead, behind + zeros_behind
        x = pad(reshape(x, (*planes[:2], x.size // rows)), 2, ahead, behind)
    else:
        wrapped = np.arange(-ahead, length + behind) % length
        x = take(reshape(x, (*planes[:2], length)), 2, wrapped.tolist())
    weight = Constant(kernel[:, None, None], f"{name}.taps", "fixed")
    return Conv(time=Window(count), groups=len(kernel))(x, weight, name=name)


def _without_zeros(x: Node) -> tuple[Node, int, int]:
    """The tensor before zeros were added to its last axis, and how many at each end."""
    padded, axis = x, len(x.shape) - 1
    if isinstance(x.op, Rearrange) and not x.op.permutes:
        padded, axis = x.source, x.op.axes[-1] or 0
    if isinstance(padded.op, Pad) and (padded.op.axis, padded.op.fill) == (axis, 0):
        return padded.source, padded.op.ahead, padded.op.behind
    return x, 0, 0
