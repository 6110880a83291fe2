"""Chooses each layer's format, and measures what that costs against the float model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from orbitalc.analysis.envelope import artefact_signals
from orbitalc.analysis.logits import Head
from orbitalc.analysis.signals import spread_sample
from orbitalc.equivalence import Model, activations, graph_model
from orbitalc.errors import CheckError, ModelError
from orbitalc.graph import FLOAT32, Array, Graph, Node
from orbitalc.ops import Rearrange, Reshape, placeholder
from orbitalc.targets.zcu104.hls.network import WIDEST_DATA_BITS, Network
from orbitalc.targets.zcu104.hls.plan import USUAL_BITS, Layer, Plan
from orbitalc.targets.zcu104.hls.stages import Stage

# As a share of the largest output.
TOLERANCE = 0.02
_WIDTHS = (12, 14, USUAL_BITS, 20, WIDEST_DATA_BITS)
_MOST_TRIALS, _STRESS_TRIALS = 128, 16
# A model is surer of the trials that trained it, so new ones change class more easily.
_FLIP_FACTOR = 10
# Other trials may be off by more, and `verify` must pass on them too.
_CALIBRATION_ERROR = TOLERANCE / 4
# Artefacts are rare. If more than this share of the trials are loud, wider data should hold them.
_ARTEFACT_SHARE = 0.05
# Without data: how far the ranges go beyond the loudest signal tried. At first, to their bounds.
_SPARES = (2.0**60, 2.0**8, 2.0**5, 2.0)


@dataclass(frozen=True)
class Fidelity:
    """On the calibration trials, but for those that `saturated`, unless all did."""

    trials: int
    saturated: int
    agreement: float
    expected_agreement: float
    error: float

    @property
    def excess(self) -> int:
        """How many more trials saturated than artefacts would explain."""
        return self.saturated - math.ceil(_ARTEFACT_SHARE * (self.trials + self.saturated))


@dataclass(frozen=True)
class Calibrated:
    network: Network
    bits: int
    input_range: float | None
    fidelity: Fidelity


class Calibration:
    """Without `input_range` the trials are real, and the ranges are theirs."""

    def __init__(self, plan: Plan, trials: Array, input_range: float | None = None) -> None:
        self._plan, self._input_range = plan, input_range
        self._tail = tail_model(tail_of(plan.graph))
        self._trials = spread_sample(trials, _MOST_TRIALS)
        if input_range:
            self._trials = self._trials.clip(-input_range, input_range)
        self._peaks, self._logits = self._measure(self._trials)
        if input_range:
            loud, _ = self._measure(_stress(plan.graph, input_range))
            self._peaks = {node: np.append(self._peaks[node], loud[node]) for node in loud}

    def at(self, bits: int) -> Calibrated:
        if not self._input_range:
            return self._built(bits, partial(self._measured_peak, bits))
        for spare in _SPARES[:-1]:
            with suppress(ModelError):  # a bound may be too wide for any format
                result = self._built(bits, partial(self._stated_peak, spare))
                if result.fidelity.error <= _CALIBRATION_ERROR:
                    return result
        return self._built(bits, partial(self._stated_peak, _SPARES[-1]))

    def narrowest(self, agreement: float, least_bits: int = 0) -> Calibrated:
        """Without data, nothing says that fewer bits are safe, so it takes the most."""
        if self._input_range:
            result = self.at(WIDEST_DATA_BITS)
            if result.fidelity.error > TOLERANCE:
                raise CheckError(
                    f"formats that hold inputs of +-{self._input_range:g} are too coarse for "
                    "usual ones; give --data, or a smaller --input-range"
                )
            return result
        for bits in (width for width in _WIDTHS if width >= least_bits):
            found = (result := self.at(bits)).fidelity
            # Fewer than the usual bits save little, so they must be safe for new trials too.
            expected = found.expected_agreement if bits < USUAL_BITS else 1
            agrees = min(found.agreement, expected) >= agreement
            if agrees and found.error <= _CALIBRATION_ERROR and self._holds_enough(found):
                return result
        if found.agreement < agreement:
            raise CheckError(
                f"even with {bits} bits, only {found.agreement:.1%} of the trials get the float "
                f"model's class, and {agreement:.1%} must; lower --agreement to accept that"
            )
        return result

    def _holds_enough(self, found: Fidelity) -> bool:
        """The agreement leaves out what saturates, so a width must not win by saturating more."""
        return found.excess <= 0 or found.excess <= self._beyond_any_width

    @cached_property
    def _beyond_any_width(self) -> int:
        return self.at(WIDEST_DATA_BITS).fidelity.saturated

    def _built(self, bits: int, peak_of: Callable[[Layer], float]) -> Calibrated:
        stages: dict[Layer, Stage] = {}
        for layer in self._plan.layers:
            sources = tuple(stages[source] for source in layer.sources)
            stages[layer] = layer.stage(sources, bits, peak_of(layer) or 1.0)
        network = Network(self._plan.graph.input.shape, self._plan.axes, tuple(stages.values()))
        return Calibrated(network, bits, self._input_range, self._fidelity(network))

    def _measured_peak(self, bits: int, layer: Layer) -> float:
        """Wider data tolerates larger artefacts, and has more to spare for unseen ones."""
        peaks = self._peaks[layer.node]
        usual = float(np.median(peaks)) or math.inf
        return min(float(peaks.max()), usual * 2 ** (bits / 4)) * 2 ** max((bits - 10) / 3, 0)

    def _stated_peak(self, spare: float, layer: Layer) -> float:
        """A stage narrows this to what its inputs can cause, and then cannot saturate."""
        loudest = float(self._peaks[layer.node].max())
        return loudest * spare if layer.sources else self._input_range or loudest

    def _measure(self, trials: Array) -> tuple[Mapping[Node, Array], Array]:
        """Each node's largest magnitude on each trial, and the logits."""
        logits = Head.of(self._plan.graph).logits
        nodes = list(dict.fromkeys([*(layer.node for layer in self._plan.layers), logits]))
        peaks, results = [], []
        for values in activations(self._plan.graph, nodes, trials):
            peaks.append([max(values[node].max(), -values[node].min()) for node in nodes])
            results.append(values[logits])
        finite = np.isfinite(np.sum(peaks, 1))
        if not finite.any():
            raise ModelError("the model gives NaN or infinity on every trial that was tried")
        usable = np.array(peaks)[finite]
        return dict(zip(nodes, usable.T, strict=True)), np.array(results)

    def _fidelity(self, network: Network) -> Fidelity:
        whole, flags = network(self._trials)
        saturated = flags.any(1) | ~np.isfinite(self._logits.reshape(whole.shape)).all(1)
        rows = ~saturated | saturated.all()
        wanted = self._logits[rows]
        got = whole[rows] * network.output.format.unit
        (exact,), (rounded,) = self._tail(wanted), self._tail(got)
        error = np.abs(rounded - exact).max() / max(np.abs(exact).max(), np.finfo(FLOAT32).tiny)
        exact, rounded = class_scores(wanted), class_scores(got)
        rivals = exact.argsort(1)[:, -2:]
        margins, moved = (np.diff(np.take_along_axis(x, rivals, 1)) for x in (exact, rounded))
        # Margins spread from zero to about twice their mean, and an error flips those below it.
        flips = _FLIP_FACTOR * np.abs(moved - margins).mean() / max(margins.mean(), 1e-30)
        return Fidelity(
            int(rows.sum()),
            int(saturated.sum()),
            float(np.mean(exact.argmax(1) == rounded.argmax(1))),
            float(max(1 - flips, 0)),
            float(error),
        )


def tail_of(graph: Graph) -> Graph:
    """What follows the logits, such as a Softmax. The chip leaves it to the host."""
    logits = Head.of(graph).logits
    x = placeholder(*logits.shape)
    return replace(graph, input=x, outputs=replace(graph, input=logits).applied_to(x), metadata={})


def tail_model(tail: Graph) -> Model:
    """Takes a row of logits for each trial."""
    shape = tail.outputs[0].shape
    if all(isinstance(node.op, Rearrange | Reshape) for node in tail.nodes):
        return lambda logits: [logits.astype(FLOAT32).reshape(-1, *shape)]
    model = graph_model(tail)

    def run(logits: Array) -> Sequence[Array]:
        rows = logits.astype(FLOAT32).reshape(-1, *tail.input.shape)
        return model(rows) if len(rows) else [np.zeros((0, *shape), FLOAT32)]

    return run


def class_scores(logits: Array) -> Array:
    """A single score is that of class 1 against class 0."""
    rows = logits.reshape(len(logits), -1).astype(float)
    return np.pad(rows, ((0, 0), (int(rows.shape[1] == 1), 0)))


def _stress(graph: Graph, input_range: float) -> Array:
    """Bursts, jumps and sweeps that reach the ends of the range."""
    signals = artefact_signals(np.random.default_rng(0), graph.input.shape)
    loud = [signal for signal, _ in zip(signals, range(_STRESS_TRIALS), strict=False)]
    return (np.array(loud) * input_range).astype(FLOAT32)
