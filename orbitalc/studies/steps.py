"""What workers do. Each step is a pure function of its arguments, and returns JSON's types."""

from __future__ import annotations

import base64
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import onnx

from orbitalc.analysis.cost import cost_of
from orbitalc.data import Trials
from orbitalc.export import to_onnx
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.graph import Array, Graph
from orbitalc.passes.canonicalize import canonicalize
from orbitalc.passes.prune import Budget
from orbitalc.pipelines.decoder_training import Learning, train_into
from orbitalc.robustness import Attack, Attacker, Verdicts, assess
from orbitalc.robustness.attacks import DEFAULT_EPS
from orbitalc.studies.jobs import Product
from orbitalc.studies.widths import widths_of
from orbitalc.training import prune_and_recover
from orbitalc.training.examples import Examples

SCREEN = Attack("pgd", steps=20)


def encode(graph: Graph) -> str:
    """A model as text: its ONNX file in base64."""
    return base64.b64encode(to_onnx(graph).SerializeToString()).decode()


def decode(model: str) -> Graph:
    return canonicalize(from_onnx(onnx.load_from_string(base64.b64decode(model))))


def train(
    trials: Trials, architecture: str, band: Sequence[float] | None, learning: Learning
) -> Product:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        report = train_into(path, architecture, trials, band, learning)
        return {"model": base64.b64encode(path.read_bytes()).decode(), "epochs": report["epochs"]}


def recover(
    model: str,
    training: Examples,
    validates: Array,
    reduction: float,
    method: str,
    learning: Learning,
    eps: float = DEFAULT_EPS,
) -> Product:
    result = prune_and_recover(
        decode(model),
        Budget(reduction),
        training.trials,
        training.labels,
        validates,
        method,
        learning.recipe,
        learning.seed,
        eps=eps,
    )
    # Exporting again would change the bytes, and the same model would be confirmed twice.
    unchanged = result.keep.all() and result.graph is result.pruned
    return {
        "model": model if unchanged else encode(result.graph),
        "epochs": len(result.history.epochs),
        "widths": widths_of(result.dependencies, result.keep),
        **asdict(cost_of(result.graph)),
    }


def screen(model: str, examples: Examples, rows: Array, eps: float, seed: int) -> Product:
    """For each of the rows, whether it is classified correctly, and still is under PGD20."""
    trials, labels = examples.trials[rows], examples.labels[rows]
    attacker = Attacker(decode(model), threads=1)
    clean = attacker.logits(trials).argmax(1) == labels
    found = attacker.run(SCREEN, trials, labels, eps, seed, stop=True)
    return {"clean": clean.tolist(), "robust": (clean & (found.margins > 0)).tolist()}


def confirm(model: str, examples: Examples, eps: float, seed: int) -> Product:
    graph = decode(model)
    return describe_verdicts(assess(graph, examples.trials, examples.labels, eps, seed, threads=1))


def describe_verdicts(verdicts: Verdicts) -> Product:
    """For each trial, its verdicts under the union of all attacks, and its worst margin."""
    return {
        "clean": verdicts.clean.tolist(),
        "robust": verdicts.robust.tolist(),
        "certified": None if verdicts.certified is None else verdicts.certified.tolist(),
        "margins": verdicts.margins.tolist(),
    }
