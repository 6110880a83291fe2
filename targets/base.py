"""What a back end provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import onnx
from numpy.typing import ArrayLike

from orbitalc.data import as_batch
from orbitalc.equivalence import TOLERANCE, Comparison, compare
from orbitalc.export import to_onnx
from orbitalc.graph import Array, Graph, Shape

MODEL_FILE = "model.onnx"
# Loads a model, and returns a call that decodes one trial.
Loader = Callable[[], Callable[[], object]]


@dataclass(frozen=True)
class Labels:
    """Each trial's class as a number, the classes, and the class of each of the data's labels."""

    numbers: Array
    classes: tuple[str, ...]
    names: Mapping[str, str]


@dataclass(frozen=True)
class Job:
    """What a target may know about the compile beyond the graph."""

    name: str  # the model's, as the user spelled it
    destination: Path  # where the artifact will be once it is complete
    trials: Array  # the user's training trials, or made-up ones
    has_data: bool
    options: Mapping[str, Any] = field(default_factory=dict)
    # For a target that `quantizes`: the same model with no layer in INT8, and with all.
    float_graph: Graph | None = None
    all_int8_graph: Graph | None = None
    # The model before the exact rewrites, for a target that cannot take all that they make.
    plain_graph: Graph | None = None
    # For a target that learns from `trials`. It raises InputError if the labels do not suit.
    labels: Callable[[], Labels] | None = None


@dataclass(frozen=True)
class Emitted:
    """`details` goes into report.json and comes back to `open`. `notes` go into the summary."""

    details: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    tolerance: float = 0.0  # if this build needs more than its target's


@dataclass(frozen=True)
class Availability:
    can_build: bool
    can_run: bool
    note: str = ""


class Runner(ABC):
    """A loaded artifact. Call it with a batch of any size, from any thread."""

    # What does the arithmetic, for reports.
    runtime: str
    # True if it imitates hardware that is not here, so that its timings mean nothing.
    simulated = False

    def __init__(self, input_shape: Shape) -> None:
        self.input_shape = input_shape

    @abstractmethod
    def run(self, trials: Array) -> Sequence[Array]:
        """Every output, for contiguous float32 trials of the right shape."""

    def probes(self, noise: Array) -> Array:
        """Made-up trials at a scale that it was built for."""
        return noise

    def check(self, expected: Sequence[Array], trials: Array, tolerance: float) -> Comparison:
        """Compares it with its reference's outputs."""
        return compare(expected, self.run, trials, tolerance)

    def check_more(self, trials: Array) -> list[str]:
        """Verifies what it does besides `run`, and says what it found. Raises CheckError."""
        return []

    def __call__(self, trials: ArrayLike) -> Any:
        """The output, or a tuple if the model has several."""
        outputs = self.run(as_batch(trials, self.input_shape))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Target(ABC):
    summary: ClassVar[str]
    # The largest error against the reference, as a share of its largest output.
    tolerance: ClassVar[float] = TOLERANCE
    # The keys of `Job.options` that it understands.
    options: ClassVar[tuple[str, ...]] = ()
    # Whether it wants its graph calibrated for INT8 first.
    quantizes: ClassVar[bool] = False
    # The targets that `compete` measures it against.
    rivals: ClassVar[tuple[str, ...]] = ()

    def build(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        """Writes all of its files. A target whose two steps share more than a graph replaces it."""
        graph = self.prepare(graph, job)
        onnx.save(to_onnx(graph), folder / MODEL_FILE)
        return self.emit(graph, folder, job)

    def prepare(self, graph: Graph, job: Job) -> Graph:
        """Runs the target's own passes. The result is saved as `MODEL_FILE`."""
        return graph

    def emit(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        """Writes its other files directly into `folder`, and builds what this machine can."""
        return Emitted()

    @abstractmethod
    def open(self, folder: Path, details: Mapping[str, Any], threads: int) -> Runner:
        """Loads an artifact without running any code that it holds."""

    def bench(self, folder: Path, details: Mapping[str, Any]) -> dict[str, Any] | None:
        """Figures of its own, for hardware that cannot be timed by calling it."""
        return None

    def suited_to(self, quantized: bool) -> Target:
        """The target for the same hardware that takes a quantized model, or a float one."""
        return self

    def compete(
        self, folder: Path, rivals: Mapping[str, Loader], seconds: float | None
    ) -> dict[str, Any]:
        """For a target with `rivals`, figures for it and for those of them that run here."""
        raise NotImplementedError

    def availability(self) -> Availability:
        return Availability(can_build=True, can_run=True)
