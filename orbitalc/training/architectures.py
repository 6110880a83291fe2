"""EEGNet and ShallowConvNet: at their published sizes, or sized and started from the trials."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import Array, Shape
from orbitalc.ops import Conv, Dropout, Pool, Unary, Window
from orbitalc.training.examples import Examples
from orbitalc.training.layers import Stack
from orbitalc.training.survey import find_rhythms

# Both networks were published for about this rate, so it stands in for an unknown one.
_USUAL_RATE = 250.0
_FEWEST_SAMPLES, _MOST_TAPS = 32, 1024
_ENVELOPE_RATE, _TIME_BINS = 32, 8
_EEGNET_BANDS, _EEGNET_FILTERS, _SEPARABLE_TAPS, _SHALLOW_FILTERS = 8, 16, 16, 40


@dataclass(frozen=True, eq=False)
class Design:
    """Sizes in samples, and starting values for the first filters of each layer."""

    taps: int
    pools: tuple[Window, ...]
    temporal: Array | None = None
    spatial: Array | None = None
    time_shared: bool = False  # one weighting of time serves all filters and classes

    @property
    def is_adapted(self) -> bool:
        return self.temporal is not None


@dataclass(frozen=True)
class Setting:
    """What an adapted design is made from."""

    examples: Examples
    sfreq: float | None
    phase_locked: bool
    random: np.random.Generator

    @property
    def samples(self) -> int:
        return int(self.examples.trials.shape[-1])

    def samples_in(self, seconds: float, most: int) -> int:
        return max(min(round(seconds * (self.sfreq or _USUAL_RATE)), most, _MOST_TAPS), 1)

    def rhythms(self, taps: int, bands: int) -> tuple[Array, Array]:
        """Where waveforms differ too, half of the filters stay random and are free to find them."""
        count = bands // 2 if self.phase_locked else bands
        found = find_rhythms(self.examples, taps, count, self.random)
        return found.kernels, found.mixings.reshape(2 * count, -1)


def _adapt_eegnet(setting: Setting) -> Design:
    taps = setting.samples_in(1.0, setting.samples // 2)
    first = setting.samples_in(1 / _ENVELOPE_RATE, setting.samples // _SEPARABLE_TAPS)
    second = 2 if setting.phase_locked else setting.samples // first // _TIME_BINS
    pools = Window(first, first), Window(second, second)
    return Design(taps, pools, *setting.rhythms(taps, _EEGNET_BANDS), not setting.phase_locked)


def _eegnet(stack: Stack, design: Design, n_classes: int) -> None:
    filters, envelope, identity = _EEGNET_FILTERS, None, None
    if design.spatial is not None:
        # The ELU rectifies a rhythm, and smoothing then leaves its amplitude.
        smooth = np.hanning(_SEPARABLE_TAPS + 2)[1:-1]
        envelope = np.tile(smooth / np.linalg.norm(smooth), (len(design.spatial), 1))
        identity = np.eye(filters)
    electrodes, elu, dropout = Window(stack.input.shape[0]), Unary("Elu", (1.0,)), Dropout(0.25)
    stack.conv("temporal", Conv(time=_same(design.taps)), _EEGNET_BANDS, start=design.temporal)
    # The next BatchNorm cancels this one, so its gradients are rounding noise.
    stack.normalize("temporal_norm", pace=0.0)
    stack.conv("spatial", Conv(electrodes, groups=_EEGNET_BANDS), filters, 1.0, design.spatial)
    stack.normalize("spatial_norm", gain=2.0 if design.is_adapted else 1.0)
    stack.add(elu, Pool(time=design.pools[0]), dropout)
    depthwise = Conv(time=_same(_SEPARABLE_TAPS), groups=filters)
    stack.conv("depthwise", depthwise, filters, start=envelope)
    stack.conv("pointwise", Conv(), filters, start=identity)
    stack.normalize("pointwise_norm")
    stack.add(elu, Pool(time=design.pools[1]), dropout)
    _classifier(stack, design, n_classes, published_max_norm=0.25)


def _adapt_shallow(setting: Setting) -> Design:
    taps = setting.samples_in(0.1 if setting.phase_locked else 0.5, setting.samples // 4)
    stride = (setting.samples - taps + 1) // (_TIME_BINS + 1)
    if setting.phase_locked:
        stride = setting.samples_in(0.06, stride)
    kernels, mixings = setting.rhythms(taps, _SHALLOW_FILTERS // 2)
    # Each spatial filter starts out reading only the temporal filter of its own number.
    spatial = np.eye(len(mixings), _SHALLOW_FILTERS)[:, :, None] * mixings[:, None]
    pools = (Window(2 * stride, stride),)
    return Design(taps, pools, kernels.repeat(2, axis=0), spatial, not setting.phase_locked)


def _shallow(stack: Stack, design: Design, n_classes: int) -> None:
    electrodes = Window(stack.input.shape[0])
    stack.conv("temporal", Conv(time=Window(design.taps)), _SHALLOW_FILTERS, 2.0, design.temporal)
    stack.conv("spatial", Conv(electrodes), _SHALLOW_FILTERS, 2.0, design.spatial)
    # Squaring would lose the sign of a phase-locked wave, unless it is shifted first.
    stack.normalize("spatial_norm", shift=float(design.is_adapted and not design.time_shared))
    stack.add(Unary("Pow", (2.0,)), Pool(time=design.pools[0]))
    stack.add(Unary("Clip", (1e-6, math.inf)), Unary("Log"), Dropout(0.5))
    _classifier(stack, design, n_classes, published_max_norm=0.5)


def _classifier(stack: Stack, design: Design, n_classes: int, published_max_norm: float) -> None:
    if design.time_shared:
        stack.weigh_time(pace=3.0)
        stack.classify(n_classes, max_norm=4.0, pace=12 / math.sqrt(stack.top.size))
    else:
        max_norm = 1.0 if design.is_adapted else published_max_norm
        stack.classify(n_classes, max_norm, pace=1 / math.sqrt(stack.top.size))


def _same(taps: int) -> Window:
    return Window(taps, ahead=(taps - 1) // 2, behind=taps // 2)


@dataclass(frozen=True)
class _Architecture:
    layers: Callable[[Stack, Design, int], None]
    adapt: Callable[[Setting], Design]
    published: Design
    published_fewest_samples: int


_ARCHITECTURES = {
    "eegnet": _Architecture(_eegnet, _adapt_eegnet, Design(64, (Window(4, 4), Window(8, 8))), 32),
    "shallow": _Architecture(_shallow, _adapt_shallow, Design(25, (Window(75, 15),)), 99),
}
ARCHITECTURES = tuple(_ARCHITECTURES)


def published(name: str, shape: Shape, n_classes: int, random: np.random.Generator) -> Stack:
    """The network with its authors' sizes and random weights, for electrodes x samples."""
    architecture, stack = _named(name), Stack(shape, random, paced=False)
    _require_samples(name, shape[1], architecture.published_fewest_samples)
    architecture.layers(stack, architecture.published, n_classes)
    return stack


def adapted(name: str, setting: Setting, n_classes: int) -> Stack:
    """The same layers, sized by the sampling rate and started on the rhythms that matter."""
    architecture = _named(name)
    _require_samples(name, setting.samples, _FEWEST_SAMPLES)
    stack = Stack(setting.examples.trials.shape[1:], setting.random, paced=True)
    architecture.layers(stack, architecture.adapt(setting), n_classes)
    return stack


def _named(name: str) -> _Architecture:
    if name not in _ARCHITECTURES:
        choices = ", ".join(ARCHITECTURES)
        raise InputError(f"there is no architecture {name!r}; choose from {choices}")
    return _ARCHITECTURES[name]


def _require_samples(name: str, samples: int, fewest: int) -> None:
    if samples < fewest:
        raise InputError(
            f"trials of {samples} samples are too short for {name}, "
            f"which needs at least {fewest}; use a longer window"
        )
