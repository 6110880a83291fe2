"""Turns a graph into the file that TensorRT gets, and describes it."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from orbitalc.analysis.cost import cost_of
from orbitalc.analysis.envelope import Envelope
from orbitalc.analysis.gpu_cost import gpu_cost
from orbitalc.analysis.logits import Head
from orbitalc.analysis.signals import spread_sample
from orbitalc.equivalence import compare, graph_model
from orbitalc.errors import ModelError
from orbitalc.export import to_onnx
from orbitalc.graph import Array, Graph
from orbitalc.ops import Cast, Quantize
from orbitalc.ops.quantization import reads_int8
from orbitalc.passes.eliminate_reformats import eliminate_reformats
from orbitalc.passes.fill_vectors import fill_vectors
from orbitalc.passes.insert_qdq import without_rounding
from orbitalc.passes.precision_plan import FLOAT16
from orbitalc.passes.to_fp16 import to_fp16
from orbitalc.targets.jetson.bundle import Candidate
from orbitalc.targets.jetson.lint import lint
from orbitalc.targets.jetson.respell import respell
from orbitalc.targets.jetson.runners import SimulatedRunner

_CHECKED_TRIALS, _AGREEMENT_TRIALS = 2, 200


def optimized(name: str, file: str, reference: Graph, envelope: Envelope) -> Candidate:
    graph, trials = reference, envelope.usual[:_CHECKED_TRIALS]
    expected = graph_model(without_rounding(graph))(trials)
    for step in (eliminate_reformats, fill_vectors, respell):
        if (changed := step(graph)) is not graph:
            graph = changed
            # Unrounded, a quantized graph can be held to float32's tolerance.
            check = compare(expected, graph_model(without_rounding(graph)), trials)
            check.require(f"the pass {step.__name__}")
    return _exported(name, file, reference, to_fp16(graph, envelope))


def naive(name: str, file: str, reference: Graph) -> Candidate:
    """In FP32 between its INT8 layers, and respelled only where a parser needs it."""
    return _exported(name, file, reference, respell(reference))


def _exported(name: str, file: str, reference: Graph, graph: Graph) -> Candidate:
    model = to_onnx(graph)
    for jetpack, faults in lint(model).items():
        if faults:
            raise ModelError(f"the TensorRT of JetPack {jetpack} would refuse {file}: {faults[0]}")
    return Candidate(name, file, reference, graph, model)


def with_agreement(candidate: Candidate, baseline: Graph, trials: Array) -> Candidate:
    """How often its file gives the baseline's class. A model without classes always does."""
    try:
        head = Head.of(baseline)
    except ModelError:
        return candidate
    trials = spread_sample(trials, _AGREEMENT_TRIALS)
    models = SimulatedRunner(candidate.model, threads=1).run, graph_model(baseline)
    same = np.equal(*(head.classes(model, trials) for model in models))
    return replace(candidate, agreement=float(np.mean(same)))


def describe_precision(graph: Graph) -> dict[str, Any]:
    half = [node for node in graph.nodes if node.dtype == FLOAT16]
    int8 = [node for node in graph.nodes if reads_int8(node)]
    casts = [node for node in graph.nodes if isinstance(node.op, Cast)]
    others = {*half, *int8, *casts, *(n for n in graph.nodes if isinstance(n.op, Quantize))}
    return {
        "fp16_share": sum(node.op.macs(node) for node in half) / max(cost_of(graph).macs, 1),
        "casts": len(casts),
        "fp32_nodes": [graph.names[node] for node in graph.nodes if node not in others],
    }


def describe_candidate(candidate: Candidate) -> dict[str, Any]:
    graph = candidate.graph
    return {
        "file": candidate.file,
        "int8_layers": [graph.names[node] for node in graph.nodes if reads_int8(node)],
        "agreement": candidate.agreement,
        "estimate": asdict(gpu_cost(graph)),
    }
