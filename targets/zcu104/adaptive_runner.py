"""A loaded front end with its SPLR head: the C simulation of one feeds the Verilog of the other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from orbitalc.data import Provenance
from orbitalc.equivalence import Comparison, compare, first_outputs, graph_model
from orbitalc.graph import Array, Graph
from orbitalc.targets.zcu104.adaptive import AdaptiveDecoder
from orbitalc.targets.zcu104.design import BEAT_BYTES, Design
from orbitalc.targets.zcu104.driver import packed
from orbitalc.targets.zcu104.hls.calibration import tail_model
from orbitalc.targets.zcu104.hls.checks import (
    require_same,
    saturation_note,
    scaled_into_range,
    unsaturated,
)
from orbitalc.targets.zcu104.hls.circuit import Circuit
from orbitalc.targets.zcu104.hls.runner import C_SIMULATION, input_layout
from orbitalc.targets.zcu104.hls.simulator import SimulatedDecoder, cannot_simulate
from orbitalc.targets.zcu104.layout import Layout, layout_of
from orbitalc.targets.zcu104.runner import VERILOG, LearningRunner
from orbitalc.targets.zcu104.simulator import SimulatedBus, has_verilator

_WORD_BYTES = 4
# In a frame's last byte: the front end saturated.
_MARK = 0x80


def adaptive_layout(model: AdaptiveDecoder, design: Design, provenance: Provenance) -> Layout:
    return layout_of(design, provenance) | input_layout(model.front_end)


class JoinedBus(SimulatedBus):
    """The two as the block design wires them."""

    is_simulated = True
    most_bytes = SimulatedDecoder.most_bytes

    def __init__(self, circuit: Circuit, design: Design) -> None:
        super().__init__(design)
        self._front_end = SimulatedDecoder(circuit)
        self._frame_words = design.rows[1] * BEAT_BYTES // _WORD_BYTES

    def frames(self, trials: Array) -> Array:
        """The bytes that the front end sends for these packed trials."""
        words = self._front_end.exchange({"frames": trials}, len(trials) * self._frame_words)
        return words.view(np.uint8).reshape(len(trials), -1)

    def exchange(self, inputs: Mapping[str, Array], result_words: int) -> Array:
        return super().exchange({**inputs, "frames": self.frames(inputs["frames"])}, result_words)


class AdaptiveRunner(LearningRunner):
    def __init__(self, model: AdaptiveDecoder, circuit: Circuit, design: Design) -> None:
        problem = cannot_simulate() or (None if has_verilator() else "Verilator is not installed")
        self.runtime = f"{C_SIMULATION} feeding {VERILOG}"
        if problem:
            self.runtime = f"the integer model, because {problem}"
        self._decoder, self._after = model, tail_model(model.tail)
        provenance = Provenance.from_metadata(model.in_floats.metadata)
        bus = None if problem else JoinedBus(circuit, design)
        super().__init__(model, adaptive_layout(model, design, provenance), bus, provenance)

    def run(self, trials: Array) -> Sequence[Array]:
        """The head's scores stand where the classifier's logits did."""
        (scores,) = super().run(trials)
        return self._after(np.diff(scores) if self._decoder.tail.input.size == 1 else scores)

    def probes(self, noise: Array) -> Array:
        return scaled_into_range(self._decoder.front_end, noise)

    def check(self, expected: Sequence[Array], trials: Array, tolerance: float) -> Comparison:
        """The head is not the source's classifier, so this compares the levels that it is given."""
        (signed, flags), middle = self._decoder.front_end(trials), self._decoder.elm.levels.offset
        levels, rows = signed + middle, unsaturated(flags)
        if self.core:
            frames = self.core.bus.frames(packed(trials, self._layout))
            require_same(frames[:, : levels.shape[1]] & ~np.uint8(_MARK), levels)
            require_same(frames[:, -1] >= _MARK, flags.any(1))
        wanted = first_outputs(graph_model(self._decoder.in_floats), trials[rows]) + middle
        return compare([wanted], lambda _: [levels[rows]], trials[rows], tolerance)

    def check_more(self, trials: Array) -> list[str]:
        front_end = self._decoder.front_end
        return [
            "That is the error of the features that the front end gives to the head.",
            saturation_note(front_end, front_end(trials)[1]),
            *super().check_more(trials),
        ]

    def _graph(self) -> Graph:
        return self._decoder.graph(self._provenance)
