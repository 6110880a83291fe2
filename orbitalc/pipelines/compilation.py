"""The compile, step by step. Each exact step is checked, and a mismatch names the step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx

from orbitalc import __version__
from orbitalc.analysis.cost import cost_of
from orbitalc.analysis.groups import analyze
from orbitalc.analysis.importance import importance
from orbitalc.equivalence import compare, graph_model, tolerance_of
from orbitalc.export import to_onnx
from orbitalc.graph import Array, Graph
from orbitalc.passes.drop_dropout import drop_dropout
from orbitalc.passes.fold_affine import fold_affine
from orbitalc.passes.merge_linear import merge_linear
from orbitalc.passes.prune import Budget, choose, prune
from orbitalc.passes.reorder_convolutions import reorder_convolutions
from orbitalc.pipelines.artifact import PRUNED_FILE, SOURCE_FILE, Report
from orbitalc.pipelines.inspection import describe_groups
from orbitalc.pipelines.source import Source, check_import
from orbitalc.targets import get_target
from orbitalc.targets.base import MODEL_FILE, Job

REWRITES: tuple[Callable[[Graph], Graph], ...] = (
    drop_dropout,
    fold_affine,
    reorder_convolutions,
    merge_linear,
)
_CHECKED_TRIALS = 5


def compile_into(
    folder: Path, source: Source, target_name: str, budget: Budget, job: Job
) -> Report:
    target, graph = get_target(target_name), source.graph
    trials = job.trials[:_CHECKED_TRIALS]
    expected, tolerance = check_import(source, trials), tolerance_of(source.model)
    onnx.save(source.model, folder / SOURCE_FILE)
    stages, pruning, notes = {"source": cost_of(graph)}, None, []

    if budget:
        graph, pruning = _pruned(graph, budget, job.trials)
        expected, stages["pruned"] = graph_model(graph)(trials), cost_of(graph)
        onnx.save(to_onnx(graph), folder / PRUNED_FILE)
        notes.append(
            "The pruned model was not recovered, and its accuracy is unmeasured."
            if stages["pruned"] != stages["source"]
            else "Pruning removed nothing. `orbitalc inspect` lists the groups and their limits."
        )

    graph, applied = _rewritten(graph, trials)
    stages["rewritten"] = cost_of(graph)

    graph = target.prepare(graph, job)
    onnx.save(to_onnx(graph), folder / MODEL_FILE)
    emitted = target.emit(graph, folder, job)
    runner = target.open(folder, emitted.details, threads=1)
    check = compare(expected, runner.run, trials, max(tolerance, target.tolerance))
    check.require(f"the {target_name} build")
    return {
        "orbitalc_version": __version__,
        "model": source.name,
        "target": target_name,
        "input_shape": list(graph.input.shape),
        "stages": {name: asdict(cost) for name, cost in stages.items()},
        "pruning": pruning,
        "rewrites": applied,
        "verification": {**asdict(check), "runtime": runner.runtime, "real_trials": job.has_data},
        "details": dict(emitted.details),
        "notes": [*notes, *emitted.notes],
    }


def _pruned(graph: Graph, budget: Budget, trials: Array) -> tuple[Graph, Report]:
    dependencies = analyze(graph)
    keep = choose(dependencies, budget, importance(dependencies, trials))
    groups = describe_groups(dependencies)
    for entry, group in zip(groups, dependencies.groups, strict=True):
        entry["kept"] = np.flatnonzero(keep[group.filters]).tolist()
        for described, layer in zip(entry["layers"], group.layers, strict=True):
            described["kept"] = np.flatnonzero(keep[dependencies.made_by(layer)]).tolist()
    return prune(dependencies, keep), {"share": budget.share, "recovered": False, "groups": groups}


def _rewritten(graph: Graph, trials: Array) -> tuple[Graph, Sequence[str]]:
    applied, expected = [], graph_model(graph)(trials)
    for rewrite in REWRITES:
        if (rewritten := rewrite(graph)) is not graph:
            graph = rewritten
            compare(expected, graph_model(graph), trials).require(f"the pass {rewrite.__name__}")
            applied.append(rewrite.__name__)
    return graph, applied
