"""A loaded decoder, in C simulation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from orbitalc.analysis.logits import logits_graph
from orbitalc.data import Provenance
from orbitalc.equivalence import Comparison, compare, first_outputs, graph_model
from orbitalc.graph import Array, Graph
from orbitalc.targets.base import Runner
from orbitalc.targets.zcu104.driver import Decoder, require_finite, warn_of_saturation
from orbitalc.targets.zcu104.hls.calibration import class_scores, tail_model, tail_of
from orbitalc.targets.zcu104.hls.checks import (
    require_same,
    saturation_note,
    scaled_into_range,
    unsaturated,
)
from orbitalc.targets.zcu104.hls.circuit import Circuit
from orbitalc.targets.zcu104.hls.engines import value_bytes
from orbitalc.targets.zcu104.hls.network import Network
from orbitalc.targets.zcu104.hls.simulator import SimulatedDecoder, cannot_simulate
from orbitalc.targets.zcu104.layout import Layout, as_arrays, as_input_error, class_table, in_beats

C_SIMULATION = "hls4ml's C simulation"


def input_layout(network: Network) -> Layout:
    """What the driver must know to send a trial."""
    given, size = network.input.format, value_bytes(network.input)
    places = np.arange(network.input.steps * network.input.channels).reshape(1, *network.shape)
    return as_arrays(
        shape=network.shape,
        gain=np.float32(1 / given.unit),
        offset=np.float32(0),
        ends=np.array([-given.top - 1, given.top], f"<i{size}"),
        level=np.inf,
        order=in_beats(network.as_stream(places)[0], size),
        watched=[stage.name for stage in network.watched],
    )


def decoder_layout(network: Network, provenance: Provenance) -> Layout:
    scores, unit = network.output_size, network.output.format.unit
    answers = as_arrays(identity=network.identity, scores=scores, score_unit=unit)
    return input_layout(network) | class_table(provenance, max(scores, 2)) | answers


class DecoderRunner(Runner):
    """`decoder` is the driver on the simulation, or None where that cannot be built."""

    simulated = True

    def __init__(self, circuit: Circuit, graph: Graph) -> None:
        super().__init__(circuit.network.shape)
        self._network, self._graph = circuit.network, graph
        self._after = tail_model(tail_of(graph))
        self.decoder, self.runtime = None, C_SIMULATION
        if problem := cannot_simulate():
            self.runtime = f"the integer model, because {problem}"
        else:
            layout = decoder_layout(self._network, Provenance.from_metadata(graph.metadata))
            self.decoder = Decoder(SimulatedDecoder(circuit), layout)

    def run(self, trials: Array) -> Sequence[Array]:
        """Warns if a trial saturates."""
        whole, flags = self._results(trials)
        warn_of_saturation(flags, [stage.name for stage in self._network.watched])
        return self._outputs(whole)

    def probes(self, noise: Array) -> Array:
        return scaled_into_range(self._network, noise)

    def check(self, expected: Sequence[Array], trials: Array, tolerance: float) -> Comparison:
        """It must equal the integer model on every trial, and be near `expected` unless flagged."""
        (whole, flags), (wanted, due) = self._results(trials), self._network(trials)
        require_same(whole, wanted)
        require_same(flags.any(1), due.any(1))
        rows = unsaturated(flags)
        outputs = self._outputs(whole[rows])
        return compare([expected[0][rows]], lambda _: outputs, trials[rows], tolerance)

    def check_more(self, trials: Array) -> list[str]:
        whole, flags = self._network(trials)
        logits = first_outputs(graph_model(logits_graph(self._graph)), trials)
        same = np.mean(class_scores(whole).argmax(1) == logits.argmax(1))
        return [
            *["Every score equalled the integer model's."] * (self.decoder is not None),
            f"{same:.1%} of {len(trials)} trials get the float model's class.",
            saturation_note(self._network, flags),
        ]

    def _results(self, trials: Array) -> tuple[Array, Array]:
        with as_input_error():
            require_finite(trials)
        return self.decoder.results(trials) if self.decoder else self._network(trials)

    def _outputs(self, whole: Array) -> Sequence[Array]:
        return self._after(whole * self._network.output.format.unit)
