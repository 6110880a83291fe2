"""The inputs that a model must withstand: its usual trials, and the worst that it may be fed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from orbitalc.analysis.signals import MICROVOLT_SCALE, input_scale, spread_sample
from orbitalc.graph import Array, Graph, Shape
from orbitalc.loops.tensors import replaced

# In microvolts.
_QUIET, _LOUD, _ARTEFACT, _OFFSET = 10.0, 100.0, 5000.0, 4000.0
_VOLTS_PER_MICROVOLT = 1e-6
_LEADING_TRIALS, _SPREAD_TRIALS = 5, 5
# As shares of half the sampling rate.
_BANDS = (0, 1 / 16), (1 / 16, 1 / 8), (1 / 8, 1 / 4), (1 / 4, 1)
_POLARITIES, _JUDGED_ARTEFACTS = 9, 4


@dataclass(frozen=True)
class Envelope:
    """Outputs must match on the `usual` and `extreme` trials. The `artefacts` only widen ranges.

    Classes must also hold `in_microvolts`, which is empty where the unit is known.
    """

    usual: Array
    extreme: Array
    artefacts: Array
    in_microvolts: Array

    @property
    def trials(self) -> Array:
        return np.concatenate([self.usual, self.extreme])


def envelope_of(graph: Graph, trials: Array, real: bool) -> Envelope:
    """`real` trials fix the unit. Made-up ones leave it open."""
    spread = spread_sample(np.arange(len(trials)), _SPREAD_TRIALS)
    usual = trials[np.unique([*range(min(_LEADING_TRIALS, len(trials))), *spread])]
    random, shape = np.random.default_rng(0), graph.input.shape
    unit_is_open = False
    if real:
        level = usual.mean(_time(shape) + 1, keepdims=True)
        microvolt = float(np.median((usual - level).reshape(len(usual), -1).std(1)))
        microvolt /= MICROVOLT_SCALE
        rows = trials.reshape(len(trials), -1)
        peaks = np.maximum(rows.max(1), -rows.min(1))
        background, quiet = usual[0], level[0] + (usual[0] - level[0]) * _QUIET / _LOUD
        others = [quiet, trials[peaks.argmin()], trials[peaks.argmax()]]
    else:
        # A model that looks standardized may still get microvolts or volts. No accident makes
        # a gain as far from one as volts do, so there the unit counts as known.
        scale = input_scale(graph)
        microvolt = 1.0 if scale == 1 else max(scale / MICROVOLT_SCALE, _VOLTS_PER_MICROVOLT)
        noise, unit_is_open = random.standard_normal(shape), scale == 1
        background, quiet = noise * _LOUD * microvolt, noise * _QUIET
        # Precision depends on the ratio alone, so a weak signal stands for a larger offset.
        offset = quiet / 4 + _OFFSET * (1 + _polarities(random, shape) / 8)
        in_volts = quiet * _VOLTS_PER_MICROVOLT
        others = [quiet * microvolt, offset * microvolt, background, in_volts]
    signals = (background + _ARTEFACT * microvolt * x for x in artefact_signals(random, shape))
    hostile = np.stack([trial.astype(np.float32) for trial in (*others, *signals)])
    extreme, artefacts = np.split(hostile, [len(others) + _JUDGED_ARTEFACTS])
    in_microvolts = random.standard_normal((len(usual) * unit_is_open, *shape), np.float32)
    return Envelope(usual, extreme, artefacts, in_microvolts * np.float32(MICROVOLT_SCALE))


def artefact_signals(random: np.random.Generator, shape: Shape) -> Iterator[Array]:
    """Signals that peak at 1: a muscle burst, then jumps and slow sweeps in many polarities.

    A trained filter answers its own band and polarities several times more strongly than noise.
    """
    yield np.clip(random.standard_normal(shape) / 3, -1, 1)
    length = max(shape)
    time = np.moveaxis(np.arange(length).reshape(-1, *[1] * (len(shape) - 1)), 0, _time(shape))
    courses = [np.where(time < length / 3, 0, np.where(time < length * 2 / 3, 1, -1))]
    courses += [np.sin(np.pi * time * (a + (b - a) * time / length / 2)) for a, b in _BANDS]
    for course in courses:
        yield np.broadcast_to(course, shape)
    for course in courses * _POLARITIES:
        yield course * _polarities(random, shape)


def _polarities(random: np.random.Generator, shape: Shape) -> Array:
    return random.choice([-1, 1], replaced(shape, _time(shape), 1))


def _time(shape: Shape) -> int:
    """Time is taken to be the longest axis."""
    return shape.index(max(shape))
