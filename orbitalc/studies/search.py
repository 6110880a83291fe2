"""The search for one model's operating points."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx

from orbitalc.errors import InputError
from orbitalc.export import to_onnx
from orbitalc.graph import Graph
from orbitalc.ops.quantization import is_quantized
from orbitalc.pipelines.class_order import checked_labels
from orbitalc.pipelines.decoder_training import Learning
from orbitalc.pipelines.model_data import ModelData, simulation_notes
from orbitalc.pipelines.pruning import remembering, validation_trials
from orbitalc.studies import contrasts, steps, verdicts
from orbitalc.studies.engine import Engine
from orbitalc.studies.exploration import (
    TrainingTrials,
    Variants,
    confirm_candidates,
    describe_test,
    screen_candidates,
)
from orbitalc.studies.jobs import Shared
from orbitalc.studies.latency import measure_latency
from orbitalc.studies.output import new_record
from orbitalc.studies.procedure import Procedure
from orbitalc.studies.results import FULL, SearchResult
from orbitalc.studies.selection import describe_candidates, describe_confirmation, select
from orbitalc.studies.store import Store
from orbitalc.training.examples import Examples


class Search:
    """Making one checks the labels, so that bad input costs no work."""

    def __init__(
        self, name: str, graph: Graph, data: ModelData, procedure: Procedure, learning: Learning
    ) -> None:
        self._name, self._graph, self._data = name, graph, data
        self._procedure, self._learning = procedure, learning
        if procedure.lower_precisions and is_quantized(graph):
            raise InputError("the model is already quantized; give --precisions its float form")
        labels, training = checked_labels(graph, data), data.is_training
        self._validates = validation_trials(data, labels, learning)
        examples = Examples(data.training_inputs(), labels[training])
        self._training = TrainingTrials(Shared(examples), self._validates[training])
        self._test = Examples(data.inputs_of(data.is_test), labels[data.is_test])
        self._chosen: Variants = {}

    def run(self, engine: Engine, store: Store, options: dict[str, Any]) -> SearchResult:
        """`options` are only recorded."""
        procedure, learning, trials = self._procedure, self._learning, self._data.trials
        model = steps.encode(self._graph)
        (variants,) = engine.run([screen_candidates(model, self._training, procedure, learning)])
        measure_latency(variants, procedure.target, store)
        candidates = describe_candidates(variants, procedure.eps)
        points = select(candidates, procedure)

        self._chosen = {one["name"]: variants[one["name"]] for one in candidates if one["pareto"]}
        named = list(dict.fromkeys(points.values()))
        test = describe_test(self._test) if len(self._test) else None
        if test:
            confirmed = [variants[FULL], *self._chosen.values()]
            swept = [variants[name] for name in (FULL, *named)]
            shared = Shared(self._test)
            engine.run([confirm_candidates(confirmed, swept, shared, procedure, learning.seed)])
        for candidate in candidates:
            candidate["test"] = describe_confirmation(variants[candidate["name"]], procedure.eps)
            candidate["file"] = _file(candidate["name"]) if candidate["pareto"] else None

        screen = self._training.screen_split
        simulated = trials.simulated or self._data.provenance.simulated
        return {
            **new_record("search", self._name, simulated, procedure.describe() | options),
            "data": trials.source,
            "verdict": verdicts.operating_points(candidates, points, screen),
            "screen_split": screen,
            "test_split": test,
            "candidates": candidates,
            "points": points,
            "sweeps": [contrasts.sweep(name, [variants]) for name in (FULL, *named) if test],
            "transitions": [
                contrasts.transition(name, [variants], procedure.eps) for name in named if test
            ],
            "layers": [contrasts.layers(name, variants) for name in named],
            "notes": [*self._notes(), *verdicts.caveats(candidates, screen, test, procedure)],
        }

    def _notes(self) -> list[str]:
        data = self._data
        notes = [*simulation_notes(data.provenance, data.trials), *data.trials.notes]
        if self._validates.any() and not data.validated.any():
            notes.append(
                "The model does not record that it kept the validation trials aside. If they "
                "trained it, the screen runs high."
            )
        if repeated := int((data.trials.is_test & data.seen).sum()):
            notes.append(f"{repeated} test trials trained this model, and were not counted.")
        return notes

    def write_models(self, folder: Path) -> None:
        """The Pareto set of the last run. Each remembers the trials that it has seen."""
        for name, variant in self._chosen.items():
            recovered = variant.recovery != "none"
            graph = remembering(steps.decode(variant.model), self._data, self._validates, recovered)
            onnx.save(to_onnx(graph), folder / _file(name))


def _file(name: str) -> str:
    return f"{name}.onnx"
