"""Long convolutions through the FFT, and the moments of one that is never computed.

Signals are batch x channels x samples. Every function is differentiable in all of its tensors.
"""

from __future__ import annotations

from scipy.fft import next_fast_len

from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.ops import Window
from orbitalc.training.kernels import ContiguousGradient, FilterBins, pieces

with needs_train_extra():
    import torch
    from torch import Tensor
    from torch.nn.functional import pad

# Lengths with this many factors of two suit vectorized FFTs.
_GRAIN = 16

# Each filter's mean and variance, and the count of values behind them.
Moments = tuple[Tensor, Tensor, int]


class Spectrum:
    """Signals, transformed at a length where a stride-1 `window` cannot wrap around."""

    def __init__(self, signals: Tensor, window: Window) -> None:
        self.signals, self.window = signals, window
        self.outputs = window.output(signals.shape[-1])
        needed = signals.shape[-1] + max(window.taps - 1, sum(window.pads))
        self.size = _GRAIN * next_fast_len(-(-needed // _GRAIN), real=True)
        self.bins = torch.cat([torch.fft.rfft(some, self.size) for (some,) in pieces(signals)])

    def filtered(self, kernels: Tensor, offsets: Tensor, mixing: Tensor | None = None) -> Tensor:
        """One kernel for each channel, or for each row of `mixing` times the channels."""
        return FilterBins.apply(self.bins, self._response(kernels), mixing, offsets, self.outputs)

    def convolved(self, kernels: Tensor, offsets: Tensor, groups: int = 1) -> Tensor:
        """`kernels` is filters x channels per group x taps. Each bin is one matrix product."""
        response = self._response(kernels).unflatten(0, (groups, -1)).permute(3, 0, 2, 1)
        bins = self.bins.unflatten(1, (groups, -1)).permute(3, 1, 0, 2)
        product = ContiguousGradient.apply(bins.contiguous() @ response.contiguous())
        product = product.permute(2, 1, 3, 0).contiguous().flatten(1, 2)
        return torch.fft.irfft(product, norm="forward")[..., : self.outputs] + offsets[:, None]

    def moments(self, kernels: Tensor) -> Moments:
        parts = pieces(torch.view_as_real(self.bins).flatten(0, 1))
        power = torch.stack([some.square().sum(0) for (some,) in parts]).sum((0, 2))
        autocorrelation = torch.fft.irfft(power.double(), self.size)[: self.window.taps]
        return window_moments(self.signals, self.window, autocorrelation, kernels)

    def _response(self, kernels: Tensor) -> Tensor:
        """Turned so that the first output lands on sample 0, with the scale of the inverse FFT."""
        padded = pad(kernels.flip(-1) / self.size, (0, self.size - self.window.taps))
        return torch.fft.rfft(padded.roll(self.window.ahead - self.window.taps + 1, -1))


def window_moments(
    signals: Tensor, window: Window, autocorrelation: Tensor, kernels: Tensor
) -> Moments:
    """Of the values that each kernel makes from all signals.

    With the windows of the padded signals as vectors v, a kernel w gives the mean w . E[v] and the
    mean square w . E[v v'] w. Neither expectation depends on the kernel.
    """
    signals, outputs = signals.flatten(0, -2), window.output(signals.shape[-1])
    count, taps = len(signals) * outputs, kernels.double()
    running = pad(pad(signals.sum(0).double(), window.pads).cumsum(0), (1, 0))
    mean = taps @ (running[outputs:] - running[:-outputs]) / count
    square = (taps @ _window_products(signals, window, autocorrelation) * taps).sum(1) / count
    variance = (square - mean * mean).clamp_min(0)
    return mean.to(kernels.dtype), variance.to(kernels.dtype), count


def _window_products(signals: Tensor, window: Window, autocorrelation: Tensor) -> Tensor:
    """The sum of v v' over all windows, folded onto its upper triangle.

    Entry (i, i + lag) is the autocorrelation at that lag, less the products that lie ahead of tap i
    in the first window or behind it in the last.
    """
    taps, (ahead, behind) = window.taps, window.pads
    head = _lagged_products(signals, -ahead, taps).cumsum(0)
    tail = _lagged_products(signals, signals.shape[-1] + behind - taps + 1, taps)
    outside = pad(head, (0, 0, 1, -1)) + tail.sum(0) - tail.cumsum(0) + tail
    by_lag = (autocorrelation - outside) * (1 + (torch.arange(taps, device=signals.device) > 0))
    return pad(by_lag, (0, taps)).flatten()[:-taps].view(taps, -1)[:, :taps]


def _lagged_products(signals: Tensor, start: int, taps: int) -> Tensor:
    """Entry (t, lag) sums x[start + t] x[start + t + lag], among `taps` samples from `start`."""
    first = min(max(start, 0), start + taps)
    part = signals[:, max(first, 0) : max(start + taps, 0)]
    before, after = first - start, taps - (first - start) - part.shape[1]
    products = pad((part.T @ part).double(), (before, after + taps, before, after))
    return pad(products.flatten(), (0, taps)).view(taps, -1)[:, :taps]
