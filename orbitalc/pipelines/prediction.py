"""Classes and scores from a model or an artifact."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from orbitalc.analysis.logits import Head, logits_graph
from orbitalc.data import Data, Reading
from orbitalc.equivalence import Model, file_model, first_outputs, graph_model, tolerance_of
from orbitalc.errors import InputError
from orbitalc.frontend.onnx_file import read_metadata
from orbitalc.graph import Array, Graph
from orbitalc.pipelines.artifact import Artifact
from orbitalc.pipelines.model_data import (
    ModelData,
    chance,
    score_count,
    simulation_notes,
)
from orbitalc.pipelines.source import open_source
from orbitalc.targets import get_target
from orbitalc.targets.base import MODEL_FILE


@dataclass(frozen=True, eq=False)
class Predictions:
    """One row for each trial. `scores` are probabilities, with a column for each of `classes`."""

    trials: Array  # their numbers in the data, from 0
    labels: Array  # the name of the class with the highest score
    scores: Array
    classes: tuple[str, ...]
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.trials)


@dataclass(frozen=True)
class Decoder:
    """A model or an artifact, ready to run. `model` matches `graph` within `tolerance`."""

    name: str
    graph: Graph
    model: Model
    tolerance: float
    float_graph: Graph | None = None  # from which a compile quantized `graph`

    @classmethod
    def open(cls, model: Any, example_input: Any, input_shape: Sequence[int] | None) -> Decoder:
        if isinstance(model, str | os.PathLike) and Path(model).is_dir():
            artifact = Artifact.open(model)
            reference = open_source(artifact.reference, None, artifact.report["input_shape"])
            tolerance = max(
                tolerance_of(reference.model), get_target(artifact.report["target"]).tolerance
            )
            name, shape, original = artifact.path.resolve().name, reference.graph.input.shape, None
            if artifact.float_model != artifact.reference:
                original = open_source(artifact.float_model, None, shape).graph
            # A target that learns adds its trials, and their classes, to what the model knows.
            graph = replace(reference.graph, metadata=read_metadata(artifact.path / MODEL_FILE))
            return cls(name, graph, _lazily_loaded(artifact), tolerance, original)
        source = open_source(model, example_input, input_shape)
        return cls(source.name, source.graph, file_model(source.model), tolerance_of(source.model))

    def scores(self, inputs: Array) -> Array:
        return Head.of(self.graph).probabilities(first_outputs(self.model, inputs))

    def answers(self, inputs: Array, scores: Array | None = None) -> Array:
        """Where a head saturates to equal scores, the logits decide."""
        scores = self.scores(inputs) if scores is None else scores
        best = scores == scores.max(1, keepdims=True)
        answers: Array = best.argmax(1)
        if (tied := best.sum(1) > 1).any():
            logits = first_outputs(graph_model(logits_graph(self.graph)), inputs[tied])
            answers[tied] = np.where(best[tied], logits, -np.inf).argmax(1)
        return answers


def _lazily_loaded(artifact: Artifact) -> Model:
    """`preprocess` never runs the artifact, and so needs no compiler."""
    runner = cache(artifact.runner)
    return lambda trials: runner().run(trials)


def predict_trials(decoder: Decoder, data: Data, reading: Reading, split: str) -> Predictions:
    count = score_count(decoder.graph)
    loaded = ModelData.load(decoder.graph, data, reading)
    rows = loaded.rows(split)
    classes, notes = _class_names(loaded, reading, count)
    inputs = loaded.inputs_of(rows)
    scores = decoder.scores(inputs)
    if (bad := rows[~np.isfinite(scores).all(1)]).size:
        raise InputError(f"the model gives NaN for trial {bad[0]}; check that trial's scale")
    answers = decoder.answers(inputs, scores)
    notes += [
        *_accuracy_notes(loaded, rows, answers, count),
        *loaded.trials.notes,
        *simulation_notes(loaded.provenance, loaded.trials),
    ]
    labels = np.array(classes)[answers]
    return Predictions(rows, labels, scores.astype(np.float32), classes, tuple(notes))


def _class_names(
    data: ModelData, reading: Reading, count: int
) -> tuple[tuple[str, ...], list[str]]:
    """The data's own names are not used: nothing says that the outputs come in their order."""
    if names := data.provenance.classes or reading.classes:
        if len(names) != count:
            raise InputError(f"the model has {count} outputs, but there are {len(names)} classes")
        return names, []
    note = "The model does not name its classes, so they are numbered. --classes names them."
    return tuple(map(str, range(count))), [note]


def _accuracy_notes(data: ModelData, rows: Array, answers: Array, count: int) -> list[str]:
    unseen = ~data.seen[rows]
    notes = [f"Predicted {len(rows)} of the {len(data.trials)} trials of {data.trials.source}."]
    if not unseen.all():
        notes.append(f"{np.count_nonzero(~unseen)} of them trained or validated this model.")
    if data.trials.labels is None or not data.provenance.classes or not unseen.any():
        return notes
    try:
        labels = data.labels(count)[rows][unseen]
    except InputError as error:
        return [*notes, f"Accuracy is unmeasured: {error}."]
    return [
        *notes,
        f"Accuracy on the {len(labels)} that the model has not seen: "
        f"{np.mean(answers[unseen] == labels):.1%} (chance {chance(labels):.1%}).",
    ]
