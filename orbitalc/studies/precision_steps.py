"""Steps for candidates in FP16 and INT8, which are judged on the file that a Jetson would get."""

from __future__ import annotations

import base64
from functools import partial

import onnx

from orbitalc.analysis.envelope import envelope_of
from orbitalc.analysis.logits import Head
from orbitalc.graph import Array, Graph
from orbitalc.passes.insert_qdq import without_quantizers
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.decoder_training import Learning
from orbitalc.pipelines.model_data import score_count
from orbitalc.robustness import Assessor, Attacker
from orbitalc.robustness.assessment import SUITE, Classifier, checked_attacker
from orbitalc.robustness.attacks import DEFAULT_EPS
from orbitalc.robustness.transfer import transfer_attacks
from orbitalc.studies.jobs import Product
from orbitalc.studies.steps import SCREEN, decode, describe_verdicts, encode
from orbitalc.targets.base import MODEL_FILE
from orbitalc.targets.jetson.candidates import optimized
from orbitalc.targets.jetson.runners import SimulatedRunner
from orbitalc.training.examples import Examples, split_examples
from orbitalc.training.quantizing import Qat, mixed


def convert(
    model: str,
    training: Examples,
    validates: Array,
    precision: str,
    method: str,
    learning: Learning,
    eps: float = DEFAULT_EPS,
) -> Product:
    """QAT uses the loss that recovered the model. One that was not recovered is only calibrated."""
    graph = original = decode(model)
    if precision == "int8":
        graph = mixed(original, training.trials[~validates])
        if method != "none":
            splits = split_examples(training.trials, training.labels, validates, score_count(graph))
            qat = Qat(*splits, learning.recipe, eps, learning.seed)
            graph, _ = qat.train(graph, without_quantizers(original), method)
        model = encode(graph)
    envelope = envelope_of(graph, training.trials, real=True)
    exported = optimized(precision, MODEL_FILE, rewritten(graph), envelope).model
    return {"model": model, "exported": base64.b64encode(exported.SerializeToString()).decode()}


def screen(
    model: str, exported: str, examples: Examples, rows: Array, eps: float, seed: int
) -> Product:
    graph, trials, labels = decode(model), examples.trials[rows], examples.labels[rows]
    found = Attacker(graph, threads=1).run(SCREEN, trials, labels, eps, seed)
    classify = _classifier(graph, exported)
    clean, attacked = (classify(points) == labels for points in (trials, found.points))
    return {"clean": clean.tolist(), "robust": (clean & attacked).tolist()}


def confirm(
    model: str, exported: str, original: str, examples: Examples, eps: float, seed: int
) -> Product:
    graph = decode(model)
    assessor = Assessor(
        checked_attacker(graph, examples.trials, 1, None),
        _classifier(graph, exported),
        (*SUITE, *transfer_attacks(graph, decode(original), 1, None)),
        uncertifiable="float32 bounds do not hold for it",
    )
    return describe_verdicts(assessor.sweep(examples.trials, examples.labels, [eps], seed)[eps])


def _classifier(graph: Graph, exported: str) -> Classifier:
    runner = SimulatedRunner(onnx.load_from_string(base64.b64decode(exported)), threads=1)
    return partial(Head.of(graph).classes, runner.run)
