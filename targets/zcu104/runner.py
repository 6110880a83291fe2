"""A loaded SPLR-ELM, which can go on learning."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from orbitalc.data import Provenance, as_batch
from orbitalc.data.preprocessing import require_level
from orbitalc.errors import CheckError
from orbitalc.export import check_destination, save_graph
from orbitalc.graph import FLOAT32, Array
from orbitalc.splr.model import Elm
from orbitalc.splr.storage import stored_graph
from orbitalc.targets.base import Runner
from orbitalc.targets.zcu104.design import Design
from orbitalc.targets.zcu104.driver import Core, class_numbers, require_finite, require_labels
from orbitalc.targets.zcu104.layout import as_input_error, layout_of
from orbitalc.targets.zcu104.simulator import SimulatedBus, has_verilator

_CHECKED_FRAMES = 256


class SplrRunner(Runner):
    """`core` is the driver on the simulated Verilog, or None where there is no Verilator."""

    simulated = True

    def __init__(self, design: Design, provenance: Provenance) -> None:
        super().__init__(design.elm.layer.shape)
        self._elm, self._provenance, self._lock = design.elm, provenance, threading.Lock()
        self._layout = layout_of(design, provenance)
        self.core = Core(SimulatedBus(design), self._layout) if has_verilator() else None
        self.runtime = "the integer model, because Verilator is not installed"
        if self.core:
            self.runtime = "the Verilog in Verilator"
            self.core.restore(self._elm.readout.state)

    def run(self, trials: Array) -> Sequence[Array]:
        frames = self._checked(trials)
        with self._lock:
            return [(self.core or self._elm).scores(frames).astype(FLOAT32)]

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Array:
        """Learns in the order given. Returns each frame's class as answered before learning it."""
        frames = self._checked(as_batch(X, self.input_shape))
        with as_input_error():
            numbers = class_numbers(y, self._layout)
            require_labels(frames, numbers)
        with self._lock:
            self._provenance = self._provenance.learning(frames)
            return self._layout["classes"][(self.core or self._elm).learn(frames, numbers)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as it is now. The artifact stays as it was compiled."""
        check_destination(Path(path))
        with self._lock:
            save_graph(stored_graph(self._model(), self._provenance), Path(path))

    def check_more(self, trials: Array) -> list[str]:
        if self.core is None:
            return []
        frames, before = trials[:_CHECKED_FRAMES], self._model()
        model = copy.deepcopy(before)
        labels = np.random.default_rng(0).integers(model.classes, size=len(frames))
        same = np.array_equal(self.core.learn(frames, labels), model.learn(frames, labels))
        state, wanted = self.core.state, model.readout.state
        if not (same and all(np.array_equal(state[name], wanted[name]) for name in wanted)):
            raise CheckError("the Verilog does not learn as the integer model does")
        self.core.restore(before.readout.state)
        return [
            f"While learning {len(frames)} frames with random labels, every answer and every "
            "weight equalled the integer model's."
        ]

    def _model(self) -> Elm:
        if self.core:
            self._elm.readout.restore(self.core.state)
        return self._elm

    def _checked(self, frames: Array) -> Array:
        with as_input_error():
            require_finite(frames)
        require_level(frames, self._provenance.level, "the frames")
        return frames
