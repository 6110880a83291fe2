"""The other lossy step of a compile: calibration, QAT, and what they do to the answers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from orbitalc.analysis.logits import Head
from orbitalc.equivalence import Model, graph_model
from orbitalc.errors import InputError
from orbitalc.graph import Array, Graph
from orbitalc.ops.quantization import is_quantized, reads_int8
from orbitalc.passes.insert_qdq import without_quantizers
from orbitalc.pipelines.artifact import Report
from orbitalc.pipelines.class_order import checked_labels
from orbitalc.pipelines.decoder_training import Learning
from orbitalc.pipelines.model_data import ModelData, chance, score_count
from orbitalc.pipelines.pruning import remembering, validation_trials
from orbitalc.splr.storage import is_elm
from orbitalc.training.examples import split_examples
from orbitalc.training.quantizing import (
    QAT_METHODS,
    Qat,
    all_int8,
    in_float,
    keeps_its_steps,
    mixed,
    tensorrt_objection,
)


@dataclass(frozen=True)
class QuantizationPlan:
    qat: str
    learning: Learning
    data: ModelData | None
    eps: float

    def __post_init__(self) -> None:
        if self.qat not in QAT_METHODS:
            raise InputError(f"there is no QAT {self.qat!r}; choose from {', '.join(QAT_METHODS)}")

    def check(self, graph: Graph, target: str, quantizes: bool) -> None:
        """Before any work is done."""
        if self.qat != "none":
            if not quantizes:
                raise InputError(f"--qat is for an INT8 target such as jetson-int8, not {target}")
            if self.data is None:
                raise InputError("--qat needs labelled trials; give --data")
            checked_labels(graph, self.data)
        if quantizes and is_elm(graph.metadata):
            raise InputError("an SPLR-ELM computes on integers already; try cpu or zcu104-splr")
        if quantizes and self.data is None:
            unknown = "the model does not say how large its activations get"
            if reason := tensorrt_objection(graph) if is_quantized(graph) else unknown:
                raise InputError(f"{target} needs --data to calibrate INT8 scales on: {reason}")


@dataclass(frozen=True)
class Quantized:
    """Of the float models, `before` is from before QAT, and `graph` now follows `baseline`."""

    graph: Graph
    before: Graph
    baseline: Graph
    all_int8: Graph | None
    report: Report
    notes: list[str]


def apply_quantization(
    graph: Graph, plan: QuantizationPlan, trials: Array, recovery: Report | None
) -> Quantized:
    """`graph` is from before the rewrites, and is a faster teacher. `auto` follows `recovery`."""
    kept, notes, training = keeps_its_steps(graph), [], None
    if objection := tensorrt_objection(graph):
        notes.append(f"The model was calibrated anew, because {objection}.")
    quantized = mixed(graph, trials)
    before = baseline = in_float(graph)
    if plan.qat != "none":
        was_hardened = recovery and recovery["method"] == "trades"
        method = plan.qat if plan.qat != "auto" else "trades" if was_hardened else "clean"
        quantized, training = _trained(quantized, without_quantizers(graph), plan, method)
        # Or the board could keep a candidate that TRADES never hardened.
        baseline = in_float(quantized) if method == "trades" else before
    control = all_int8(baseline, trials) if plan.data else None
    layers = [quantized.names[node] for node in quantized.nodes if reads_int8(node)]
    report = {"layers": layers, "calibrated": not kept, "qat": training}
    return Quantized(quantized, before, baseline, control, report, notes)


def _trained(
    graph: Graph, teacher: Graph, plan: QuantizationPlan, method: str
) -> tuple[Graph, Report]:
    assert plan.data is not None
    data, learning, rows = plan.data, plan.learning, plan.data.is_training
    labels = data.labels(score_count(graph))
    validates = validation_trials(data, labels, learning)
    splits = split_examples(data.inputs_of(rows), labels[rows], validates[rows], score_count(graph))
    qat = Qat(*splits, learning.recipe, plan.eps, learning.seed, learning.progress)
    graph, history = qat.train(graph, teacher, method)
    settings = {"method": method, "recipe": learning.recipe.name, "seed": learning.seed}
    trained = remembering(graph, data, validates, recovered=True)
    return trained, {**settings, "epochs": len(history.epochs), "kept_epoch": history.kept}


def describe_quantization(quantized: Quantized, exported: Model, data: ModelData | None) -> Report:
    return {**quantized.report, "fidelity": _fidelity(quantized, exported, data)}


def _fidelity(quantized: Quantized, exported: Model, data: ModelData | None) -> Report | None:
    """The exported file beside the float and the quantized model, on test trials if possible."""
    if data is None:
        return None
    split, rows = ("test", data.is_test) if data.is_test.any() else ("training", data.is_training)
    try:
        head = Head.of(quantized.graph)
    except InputError:  # it is no classifier
        return None
    trials = data.inputs_of(rows)
    ours, trained, floats = (
        head.classes(model, trials)
        for model in (exported, graph_model(quantized.graph), graph_model(quantized.before))
    )
    return {
        "split": split,
        "trials": len(trials),
        "agreement_with_quantized": float(np.mean(ours == trained)),
        "agreement_with_float": float(np.mean(ours == floats)),
        "accuracy": _accuracies({"float": floats, "exported": ours}, quantized.before, data, rows),
    }


def _accuracies(
    answers: dict[str, Array], graph: Graph, data: ModelData, rows: Array
) -> Report | None:
    try:
        labels = checked_labels(graph, data)[rows]
    except InputError:  # calibration needs no labels
        return None
    figures = {name: float(np.mean(given == labels)) for name, given in answers.items()}
    return {**figures, "chance": chance(labels)}
