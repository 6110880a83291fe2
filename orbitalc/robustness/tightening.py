"""Limits on how far a layer can move, from the rows of the relaxed network's Jacobian.

Intervals forget that neighbouring elements share their inputs. With parallel planes in place of
each nonlinear operator, a layer changes by J d plus a remainder, and J d is at most eps times the
L1 norm of each row of J. One backward pass, a probe, gives many rows at once: those of elements
that read different stretches of the trial.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orbitalc.errors import MissingToolError
from orbitalc.graph import Array, Graph, Node, ancestors
from orbitalc.ops.bounds import Interval, total
from orbitalc.ops.term import Term, graph_of
from orbitalc.robustness.bound_runner import BoundRunner
from orbitalc.robustness.crown import WAYS, Enclosure, Network
from orbitalc.robustness.engine import Engine
from orbitalc.routine import Routine
from orbitalc.targets.cpu.toolchain import system_toolchain

# Fast convolution rounds relative to a whole block, which is about 1e-6 of a row's norm.
_NORM_ALLOWANCE = 1 + 2.0**-12
_SAMPLED_PROBES, _OPTIMISM = 8, 0.8
# ONNX Runtime does about this many multiply-adds in the time that a build takes.
_WORTH_COMPILING = 5e9
_LARGEST_RESULT = 2**22


@dataclass(frozen=True, eq=False)
class Schedule:
    """A layer's elements, by where their inputs start. Probe p takes every `probes`-th from p."""

    elements: Array
    starts: Array
    probes: int

    @classmethod
    def of(cls, network: Network, layer: Node) -> Schedule:
        first, last = _reach(network, layer)
        elements = np.flatnonzero(first <= last)
        elements = elements[np.argsort(first[elements], kind="stable")]
        overlapping = np.searchsorted(first[elements], last[elements], "right")
        probes = (overlapping - np.arange(len(elements))).max(initial=1)
        return cls(elements, first[elements], int(probes))


def _time_axis(network: Network) -> int:
    return int(np.argmax(network.graph.input.shape))


def _reach(network: Network, layer: Node) -> tuple[Array, Array]:
    """The first and the last sample of the trial that each element depends on."""
    source, axis = network.graph.input, _time_axis(network)
    marks = {source: Term.given("marks", *source.shape)}
    for node in ancestors([layer], [source]):
        inputs = [marks[x] for x in node.sources]
        if node in network.affine and (largest := network.affine[node].largest):
            marks[node] = largest(*inputs)
        else:
            marks[node] = functools.reduce(Term.at_least, inputs).expanded(node.shape)
    # Marks count from 1, forwards and backwards, since padding is 0.
    length = source.shape[axis]
    samples = np.indices(source.shape, np.float32)[axis]
    run = BoundRunner(graph_of(largest=marks[layer]), threads=1)
    backwards, forwards = run({"marks": np.stack([length - samples, samples + 1])})["largest"]
    return length - backwards.astype(int), forwards.astype(int) - 1


class Tightening:
    """Finds the limits of one layer, which depend on those of the layers before it."""

    def __init__(self, enclosure: Enclosure, layer: Node, threads: int) -> None:
        network = self.network = enclosure.network
        self.enclosure, self.layer, self.threads = enclosure, layer, threads
        self.nodes = ancestors([layer], [network.graph.input])
        self.schedule = Schedule.of(network, layer)
        self.macs = sum(max(node.op.macs(node), node.size) for node in self.nodes)

    def limits(self, given: Mapping[str, Array], estimated: bool) -> dict[str, Array]:
        """`given` holds the trials and the limits so far. An estimate is quick, and no bound."""
        facts = self._linearize(given)
        spans = facts["span"]
        probes = np.arange(self.schedule.probes)
        if estimated:
            probes = np.random.default_rng(0).permutation(probes)[:_SAMPLED_PROBES]
        compiled = len(spans) * len(probes) * self.macs > _WORTH_COMPILING and _has_compiler()
        linear = np.empty_like(spans)
        for row, span in enumerate(spans):
            slopes = {name: values[row : row + 1] for name, values in facts.items()}
            elements, norms = self._row_norms(slopes, probes, compiled)
            norms *= self.enclosure.eps * _NORM_ALLOWANCE
            # What was not probed shrinks about as much as what was, or else reads no sample.
            share = _OPTIMISM * norms.sum() / span[elements].sum() if estimated else 0.0
            linear[row] = span * share
            linear[row, elements] = norms
        return {self.network.name(self.layer, way): facts[way] + linear for way in WAYS}

    @cached_property
    def _linearize(self) -> BoundRunner:
        """The slopes, how far the remainder can fall and rise, and the interval's own radius."""
        network, enclosure = self.network, self.enclosure
        trial = enclosure.intervals[network.graph.input].clean
        remainders = {network.graph.input: Interval.around(trial, trial, trial * 0.0)}
        slopes: dict[str, Term] = {}
        for node in self.nodes:
            inputs, clean = [remainders[x] for x in node.sources], enclosure.intervals[node].clean
            if node in network.affine:
                image = network.affine[node].image(node, inputs)[0]
                centre = clean if image.centre is image.clean else image.centre
                remainders[node] = Interval.around(clean, centre, image.radius)
                continue
            band = enclosure.relaxed(node, "parallel")
            pairs = list(zip(band.lower.slopes, inputs, strict=True))
            centre = clean + total([slope * (x.centre - x.clean) for slope, x in pairs])
            radius = band.rounding + total([abs(slope) * x.radius for slope, x in pairs])
            low, high = centre - radius + band.lower.offset, centre + radius + band.upper.offset
            remainders[node] = Interval.between(clean, low, high)
            for name, slope in zip(self._slope_names(node), band.lower.slopes, strict=True):
                slopes[name] = slope.expanded(node.shape)
        x, span = remainders[self.layer], enclosure.intervals[self.layer].radius
        outputs = graph_of(fall=x.clean - x.low, rise=x.high - x.clean, span=span, **slopes)
        return BoundRunner(outputs, self.threads)

    def _slope_names(self, node: Node) -> list[str]:
        return [self.network.name(node, f"slope{index}") for index in range(len(node.inputs))]

    @cached_property
    def _probe_graph(self) -> Graph:
        """For the number of a probe, the size of its gradient at each sample of the trial."""
        schedule, source = self.schedule, self.network.graph.input
        turns = np.full(self.layer.size, -1.0)
        turns[schedule.elements] = np.arange(len(schedule.elements)) % schedule.probes
        seed = 1.0 - abs(Term.given("probe", 1) - turns.reshape(self.layer.shape))

        def through(node: Node, flow: Term) -> list[Term]:
            return [flow * Term.given(name, *node.shape) for name in self._slope_names(node)]

        gradient = self.network.pull_back(self.layer, seed.apply("Relu"), through)[source]
        kept = [n if axis == _time_axis(self.network) else 1 for axis, n in enumerate(source.shape)]
        return graph_of(sizes=abs(gradient).summed_to(tuple(kept)))

    @cached_property
    def _probe_runner(self) -> BoundRunner:
        return BoundRunner(self._probe_graph, self.threads)

    def _row_norms(
        self, slopes: Mapping[str, Array], probes: Array, compiled: bool
    ) -> tuple[Array, Array]:
        """The elements of these probes, and the L1 norms of their rows."""
        schedule, length = self.schedule, max(self.network.graph.input.shape)
        elements, norms = [], []
        for some in np.array_split(probes, -(-len(probes) * length // _LARGEST_RESULT)):
            given = {**slopes, "probe": some}
            if compiled:
                routine = Routine((self._probe_graph,))
                (sizes,) = Engine(self.threads, "cpu", compiled=True).run(
                    routine, ["sizes"], **given
                )
            else:
                sizes = self._probe_runner(given)["sizes"]
            ranks = some[:, None] + np.arange(0, len(schedule.elements), schedule.probes)
            rows, ranks = np.nonzero(real := ranks < len(schedule.elements))[0], ranks[real]
            # An element's share runs up to where the next one's starts.
            norms.append(np.add.reduceat(sizes.ravel(), rows * length + schedule.starts[ranks]))
            elements.append(schedule.elements[ranks])
        return np.concatenate(elements), np.concatenate(norms)


def _has_compiler() -> bool:
    try:
        system_toolchain()
    except MissingToolError:
        return False
    return True
