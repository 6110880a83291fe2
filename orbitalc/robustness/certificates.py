"""Proofs that no change of at most eps to each sample can alter a trial's class."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orbitalc.graph import FLOAT32, Array, Graph
from orbitalc.ops.term import Term, graph_of
from orbitalc.robustness.bound_runner import BoundRunner
from orbitalc.robustness.crown import WAYS, Enclosure, Network
from orbitalc.robustness.tightening import Tightening

# Multiply-adds for one trial, of the first bound and of all its probes.
_MOST_WORK, _MOST_PROBE_WORK = 5e9, 5e10
_MOST_PROBES = 4096
_FORWARD_PASSES = 4
_ELEMENTS_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class Certificates:
    """`margins` has, for each trial, a lower bound on its class's lead over every other.

    A trial is certified if that is positive. Without margins, `reason` says why.
    """

    margins: Array | None
    reason: str | None = None


def certify(
    graph: Graph, trials: Array, labels: Array, eps: float, threads: int = 1
) -> Certificates:
    """`graph` has one output, a vector of logits."""
    network = Network(graph)
    if network.unbounded:
        layer = network.unbounded[0]
        return Certificates(None, f"Layer {layer.name!r} ({layer.op.title}) has no linear bounds.")
    passes = _FORWARD_PASSES + graph.outputs[0].size - 1
    if (work := passes * sum(node.op.macs(node) for node in graph.nodes)) > _MOST_WORK:
        reason = f"Bounds would take {work / 1e9:.0f} billion multiply-adds for each trial."
        return Certificates(None, f"The model is too large to certify. {reason}")
    with np.errstate(all="ignore"):
        return Certificates(_Prover(network, eps, threads).margins(trials, labels))


class _Prover:
    """Bounds every trial from intervals, and tightens those only where that may certify it."""

    def __init__(self, network: Network, eps: float, threads: int) -> None:
        self.network, self.eps, self.threads = network, eps, threads
        self.layers = [node for node in network.layers if not network.is_affine_in_trial(node)]
        self.classes = network.graph.outputs[0].size
        enclosure = Enclosure(network, eps, self.layers)
        contests = Term.given("contests", self.classes - 1, self.classes)
        leads = {
            f"lead{rival}": enclosure.least(contests.taken(0, [rival]).reshaped(self.classes))
            for rival in range(self.classes - 1)
        }
        self._leads = BoundRunner(graph_of(**leads), threads)

    def margins(self, trials: Array, labels: Array) -> Array:
        margins = self._bound(trials, labels, self._uniform_limits(np.inf))
        rows = np.flatnonzero((margins <= 0) & bool(self.layers))
        # No limits can do better than a layer that stands still.
        rows = rows[self._bound(trials[rows], labels[rows], self._uniform_limits(0.0)) > 0]
        step = max(_ELEMENTS_AT_ONCE // sum(node.size for node in self.network.graph.nodes), 1)
        for some in np.split(rows, range(step, len(rows), step)):
            some = some[self._tightened(trials[some], labels[some], estimated=True) > 0]
            tighter = self._tightened(trials[some], labels[some], estimated=False)
            margins[some] = np.maximum(margins[some], tighter)
        return margins

    def _bound(self, trials: Array, labels: Array, limits: Mapping[str, Array]) -> Array:
        one_hot = np.eye(self.classes, dtype=FLOAT32)
        rivals = (labels[:, None] + np.arange(1, self.classes)) % self.classes
        contests = one_hot[labels, None] - one_hot[rivals]
        by_rival = self._leads({**limits, "trial": trials, "contests": contests})
        leads = np.hstack(list(by_rival.values()))
        return np.where(np.isfinite(leads), leads, -np.inf).min(1)

    def _uniform_limits(self, limit: float) -> dict[str, Array]:
        return {
            self.network.name(layer, way): np.full(layer.size, limit)
            for layer in self.layers
            for way in WAYS
        }

    def _tightened(self, trials: Array, labels: Array, estimated: bool) -> Array:
        limits = self._uniform_limits(np.inf)
        for tightening in self._tightenings if len(trials) else ():
            limits |= tightening.limits({**limits, "trial": trials}, estimated)
        return self._bound(trials, labels, limits)

    @cached_property
    def _tightenings(self) -> list[Tightening]:
        """As many layers as the budget allows, from the front."""
        chosen: list[Tightening] = []
        probes = work = 0
        for layer in self.layers:
            earlier = [other.layer for other in chosen]
            tightening = Tightening(self.network, layer, earlier, self.eps, self.threads)
            count = tightening.schedule.probes
            if (
                probes + count <= _MOST_PROBES
                and work + count * tightening.macs <= _MOST_PROBE_WORK
            ):
                chosen.append(tightening)
                probes, work = probes + count, work + count * tightening.macs
        return chosen
