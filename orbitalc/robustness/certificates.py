"""Proofs that no change of at most eps to each sample can alter a trial's class."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orbitalc.graph import FLOAT32, Array, Graph
from orbitalc.ops.term import Term, graph_of
from orbitalc.robustness.bound_runner import BoundRunner
from orbitalc.robustness.crown import WAYS, Enclosure, Network
from orbitalc.robustness.leaning import leaning_graph
from orbitalc.robustness.tightening import Tightening

# Multiply-adds for one trial: of the first bound, of one that others may follow, and of all probes.
_MOST_WORK, _MOST_WORK_TO_IMPROVE, _MOST_PROBE_WORK = 5e9, 1.5e9, 5e10
# Relaxing one element takes about as long as this many multiply-adds.
_RELAXING_WORK = 4000
_MOST_PROBES = 4096
_FORWARD_PASSES, _LEANS = 4, 4
_ELEMENTS_AT_ONCE = 2**23

# Inputs by name: a row for each trial, or a vector that all trials share.
Given = dict[str, Array]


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
    if (work := _work(network)) > _MOST_WORK:
        reason = f"Each trial would take as long as {work / 1e9:.0f} billion multiply-adds."
        return Certificates(None, f"The model is too large to certify. {reason}")
    with np.errstate(all="ignore"):
        return Certificates(_Prover(network, eps, threads).margins(trials, labels))


def _work(network: Network) -> int:
    passes = _FORWARD_PASSES + network.graph.outputs[0].size - 1
    macs = sum(node.op.macs(node) for node in network.affine)
    return passes * macs + _RELAXING_WORK * sum(node.size for node in network.nonlinear)


class _Prover:
    """Bounds every trial cheaply, and works harder only where that is likely to certify it."""

    def __init__(self, network: Network, eps: float, threads: int) -> None:
        self.network, self.eps, self.threads = network, eps, threads
        self.classes = network.graph.outputs[0].size

    def margins(self, trials: Array, labels: Array) -> Array:
        one_hot = np.eye(self.classes, dtype=FLOAT32)
        rivals = (labels[:, None] + np.arange(1, self.classes)) % self.classes
        given = {"trial": trials, "contests": one_hot[labels, None] - one_hot[rivals]}
        leads = self._first_leads(given)
        improvable = bool(self.network.nonlinear) and _work(self.network) <= _MOST_WORK_TO_IMPROVE
        rows = np.flatnonzero((leads.min(1) <= 0) & improvable)
        step = max(_ELEMENTS_AT_ONCE // sum(node.size for node in self.network.graph.nodes), 1)
        # Proving limits is dear, so two optimistic guesses at them come first.
        guesses = (self._standing_still, self._estimated) if self.network.layers else ()
        for some in (rows[start : start + step] for start in range(0, len(rows), step)):
            for guess in guesses:
                some = some[self._better(guess(_rows(given, some)), leads[some]).min(1) > 0]
            leads[some] = self._better(self._limited(_rows(given, some)), leads[some])
        return leads.min(1)

    def _first_leads(self, given: Given) -> Array:
        """For each trial and rival class, from intervals alone."""
        enclosure, rivals = Enclosure(self.network, self.eps), self.classes - 1
        contests = Term.given("contests", rivals, self.classes)
        leads = {
            f"lead{rival}": enclosure.least(contests.taken(0, [rival]).reshaped(self.classes))
            for rival in range(rivals)
        }
        found = BoundRunner(graph_of(**leads), self.threads)(given)
        return _defined(np.hstack(list(found.values())))

    def _better(self, given: Given, leads: Array) -> Array:
        """Takes each trial's rivals from the most dangerous on, until one of them holds out."""
        leads, alive = leads.copy(), np.ones(len(leads), bool)
        for rivals in leads.argsort(1).T:
            rows = np.flatnonzero(alive & (leads[np.arange(len(leads)), rivals] <= 0))
            pairs = rows, rivals[rows]
            contest = _rows(given, rows) | {"contest": given["contests"][pairs]}
            leads[pairs] = np.maximum(leads[pairs], self._leaned(contest))
            alive[rows] = leads[pairs] > 0
        return leads

    def _leaned(self, given: Given) -> Array:
        """The best lead in one contest for each trial, from points that lean further in turn."""
        rows = np.arange(len(given["trial"]))
        best, lean = np.full(len(rows), -np.inf), np.zeros(self.network.graph.input.size)
        for _ in range(_LEANS):
            if not len(rows):
                break
            found = self._leaning(_rows(given, rows) | {"lean": lean})
            upright, lead, hope = (_defined(found[x][:, 0]) for x in ("upright", "lead", "hope"))
            best[rows] = np.max([best[rows], upright, lead], 0)
            # All further steps together are taken to gain less than the next one.
            promising = (best[rows] <= 0) & (hope + (hope - lead) > 0)
            rows, lean = rows[promising], found["next_lean"][promising]
        return best

    @cached_property
    def _enclosure(self) -> Enclosure:
        return Enclosure(self.network, self.eps, self.network.layers)

    @cached_property
    def _leaning(self) -> BoundRunner:
        return BoundRunner(leaning_graph(self._enclosure), self.threads)

    def _standing_still(self, given: Given) -> Given:
        return given | self._uniform_limits(0.0)

    def _estimated(self, given: Given) -> Given:
        return self._limited(given, estimated=True)

    def _uniform_limits(self, limit: float) -> Given:
        return {
            self.network.name(layer, way): np.full(layer.size, limit)
            for layer in self.network.layers
            for way in WAYS
        }

    def _limited(self, given: Given, estimated: bool = False) -> Given:
        given = given | self._uniform_limits(np.inf)
        for tightening in self._tightenings if len(given["trial"]) else ():
            given |= tightening.limits(given, estimated)
        return given

    @cached_property
    def _tightenings(self) -> list[Tightening]:
        """As many layers as the budget allows, from the front."""
        chosen: list[Tightening] = []
        probes = work = 0
        for layer in self.network.layers:
            tightening = Tightening(self._enclosure, layer, self.threads)
            count = tightening.schedule.probes
            if (
                probes + count <= _MOST_PROBES
                and work + count * tightening.macs <= _MOST_PROBE_WORK
            ):
                chosen.append(tightening)
                probes, work = probes + count, work + count * tightening.macs
        return chosen


def _rows(given: Given, rows: Array) -> Given:
    return {name: values[rows] if values.ndim > 1 else values for name, values in given.items()}


def _defined(leads: Array) -> Array:
    return np.where(np.isfinite(leads), leads, -np.inf)
