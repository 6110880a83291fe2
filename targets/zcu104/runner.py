"""A loaded model that can go on learning."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from orbitalc.data import Provenance, as_batch
from orbitalc.data.preprocessing import require_level
from orbitalc.errors import CheckError
from orbitalc.export import check_destination, save_graph
from orbitalc.graph import FLOAT32, Array, Graph
from orbitalc.splr.readout import Readout
from orbitalc.splr.storage import stored_graph
from orbitalc.targets.base import Runner
from orbitalc.targets.zcu104 import driver
from orbitalc.targets.zcu104.design import Design
from orbitalc.targets.zcu104.layout import Layout, as_input_error, layout_of
from orbitalc.targets.zcu104.simulator import SimulatedBus, has_verilator

_CHECKED_FRAMES = 256
VERILOG = "the Verilog in Verilator"


class Learner(Protocol):
    @property
    def readout(self) -> Readout: ...

    def scores(self, frames: Array, /) -> Array: ...

    def learn(self, frames: Array, labels: Array, /) -> Array: ...


class LearningRunner(Runner):
    """`core` is the driver on the simulated chip. Without a `bus` it is None, and `model` runs."""

    simulated = True

    def __init__(self, model: Learner, layout: Layout, bus: Any, provenance: Provenance) -> None:
        super().__init__(tuple(layout["shape"].tolist()))
        self._model, self._layout, self._provenance = model, layout, provenance
        self._lock, self.core = threading.Lock(), bus and driver.Core(bus, layout)
        if self.core:
            self.core.restore(model.readout.state)

    def _graph(self) -> Graph:
        raise NotImplementedError

    def run(self, trials: Array) -> Sequence[Array]:
        frames = self._checked(trials)
        with self._lock:
            return [(self.core or self._model).scores(frames).astype(FLOAT32)]

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Array:
        """Learns in the order given. Returns each frame's class as answered before learning it."""
        frames = self._checked(as_batch(X, self.input_shape))
        with as_input_error():
            numbers = driver.class_numbers(y, self._layout)
            driver.require_labels(frames, numbers)
        with self._lock:
            self._provenance = self._provenance.learning(frames)
            return self._layout["classes"][(self.core or self._model).learn(frames, numbers)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as it is now, or to an `.npz` file, the weights for the board.

        The artifact stays as it was compiled.
        """
        file = Path(path)
        check_destination(file, ".npz" if file.suffix == ".npz" else ".onnx")
        with self._lock:
            state = self._current().readout.state
            if file.suffix == ".npz":
                file.parent.mkdir(parents=True, exist_ok=True)
                seen = {driver.SEEN: np.unique(self._provenance.digests)}
                driver.write_state(file, {**state, **seen}, int(self._layout["identity"]))
            else:
                save_graph(self._graph(), file)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Takes the weights from an `.npz` file that `save` or the board wrote."""
        with self._lock, as_input_error():
            state = driver.read_state(path, int(self._layout["identity"]))
            seen = state.pop(driver.SEEN, self._provenance.digests)
            self._model.readout.restore(state)
            self._provenance = replace(self._provenance, digests=seen)
            if self.core:
                self.core.restore(self._model.readout.state)

    def check_more(self, trials: Array) -> list[str]:
        if not self.core:
            return []
        frames, before = trials[:_CHECKED_FRAMES], self._current().readout.state
        labels = np.random.default_rng(0).integers(len(before["weights"]), size=len(frames))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", driver.SaturationWarning)
            same = np.array_equal(
                self.core.learn(frames, labels), self._model.learn(frames, labels)
            )
        state, wanted = self.core.state, self._model.readout.state
        self.core.restore(before)
        self._model.readout.restore(before)
        if not (same and all(np.array_equal(state[x], wanted[x]) for x in state)):
            raise CheckError("the Verilog does not learn as the integer model does")
        return [
            f"While learning {len(frames)} frames with random labels, every answer and every "
            "weight equalled the integer model's."
        ]

    def _current(self) -> Learner:
        if self.core:
            self._model.readout.restore(self.core.state)
        return self._model

    def _checked(self, frames: Array) -> Array:
        with as_input_error():
            driver.require_finite(frames)
        require_level(frames, self._provenance.level, "the frames")
        return frames


class SplrRunner(LearningRunner):
    def __init__(self, design: Design, provenance: Provenance) -> None:
        self._elm, bus = design.elm, SimulatedBus(design) if has_verilator() else None
        self.runtime = VERILOG if bus else "the integer model, because Verilator is not installed"
        super().__init__(design.elm, layout_of(design, provenance), bus, provenance)

    def _graph(self) -> Graph:
        return stored_graph(self._elm, self._provenance)
