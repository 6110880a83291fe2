"""The compile, step by step. Each exact step is checked, and a mismatch names the step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import onnx

from orbitalc import __version__
from orbitalc.analysis.cost import cost_of, layer_costs
from orbitalc.analysis.signals import scale_of, spread_sample
from orbitalc.data import Provenance
from orbitalc.equivalence import compare, graph_model, rewrite_tolerance, tolerance_of
from orbitalc.errors import InputError
from orbitalc.export import to_onnx
from orbitalc.graph import Array, Graph
from orbitalc.passes.rewrites import REWRITES
from orbitalc.pipelines.artifact import PRUNED_FILE, QUANTIZED_FILE, SOURCE_FILE, Report
from orbitalc.pipelines.model_data import describe_data, simulation_notes
from orbitalc.pipelines.pruning import PruningPlan, apply_pruning
from orbitalc.pipelines.quantization import (
    QuantizationPlan,
    apply_quantization,
    describe_quantization,
)
from orbitalc.pipelines.source import Source, check_import
from orbitalc.splr.storage import is_elm
from orbitalc.targets import get_target
from orbitalc.targets.base import Job
from orbitalc.waiting import slow_step

_CHECKED_TRIALS = 5


def compile_into(
    folder: Path,
    source: Source,
    target_name: str,
    plan: PruningPlan,
    job: Job,
    int8: QuantizationPlan,
) -> Report:
    target, graph = get_target(target_name), source.graph
    if plan.changes_model and is_elm(graph.metadata):
        raise InputError("an SPLR-ELM is neither pruned nor recovered; train it with fewer units")
    int8.check(graph, target_name, target.quantizes)
    trials = spread_sample(job.trials, _CHECKED_TRIALS)
    expected, tolerance = check_import(source, trials), tolerance_of(source.model)
    onnx.save(source.model, folder / SOURCE_FILE)
    stages, pruned = {"source": cost_of(graph)}, None
    data = plan.data.trials if plan.data else None
    notes = simulation_notes(Provenance.from_metadata(graph.metadata), data)
    notes += data.notes if data else ()

    if plan.changes_model:
        pruned = apply_pruning(graph, plan, job.trials)
        graph = pruned.graph
        expected, stages["pruned"] = graph_model(graph)(trials), cost_of(graph)
        onnx.save(to_onnx(graph), folder / PRUNED_FILE)
        notes += pruned.notes
    elif plan.recover == "clean":
        notes.append("Nothing was pruned, so there was nothing to recover.")

    trainable, (graph, applied) = graph, _rewritten(graph, trials)
    stages["rewritten"], layers = cost_of(graph), layer_costs(source.graph, graph)

    quantized = None
    if target.quantizes:
        recovery = pruned.pruning["recovery"] if pruned else None
        quantized = apply_quantization(trainable, int8, job.trials, recovery)
        graph, expected = quantized.graph, graph_model(quantized.graph)(trials)
        job = replace(job, float_graph=quantized.baseline, all_int8_graph=quantized.all_int8)
        onnx.save(to_onnx(graph), folder / QUANTIZED_FILE)
        notes += quantized.notes

    with slow_step(f"Building for {target_name}"):
        emitted = target.build(graph, folder, replace(job, plain_graph=trainable))
    runner = target.open(folder, emitted.details, threads=1)
    if not job.has_data and (probes := runner.probes(trials)) is not trials:
        trials, expected = probes, graph_model(graph)(probes)
    tolerance = max(tolerance, target.tolerance, emitted.tolerance)
    check = runner.check(expected, trials, tolerance)
    check.require(f"the {target_name} build")
    origin = {"real_trials": job.has_data, "simulated": bool(data and data.simulated)}
    scale = scale_of(trials) if job.has_data else None
    return {
        "orbitalc_version": __version__,
        "model": source.name,
        "target": target_name,
        "input_shape": list(graph.input.shape),
        "stages": {name: asdict(cost) for name, cost in stages.items()},
        "layers": layers,
        "data": describe_data(data) if data else None,
        "pruning": pruned.pruning if pruned else None,
        "accuracy": pruned.accuracy if pruned else None,
        "quantization": quantized and describe_quantization(quantized, runner.run, plan.data),
        "rewrites": applied,
        "verification": {**asdict(check), "runtime": runner.runtime, **origin, "scale": scale},
        "details": dict(emitted.details),
        "notes": [*notes, *emitted.notes],
    }


def _rewritten(graph: Graph, trials: Array) -> tuple[Graph, Sequence[str]]:
    applied, expected = [], graph_model(graph)(trials)
    for rewrite in REWRITES:
        if (rewritten := rewrite(graph)) is not graph:
            graph = rewritten
            check = compare(expected, graph_model(graph), trials, rewrite_tolerance(graph))
            check.require(f"the pass {rewrite.__name__}")
            applied.append(rewrite.__name__)
    return graph, applied
