"""The lossy step of a compile: pruning, recovery, and what each does to accuracy."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from orbitalc.analysis.groups import Dependencies, analyze
from orbitalc.analysis.importance import importance
from orbitalc.data import Preprocessing
from orbitalc.errors import InputError
from orbitalc.graph import Array, Graph
from orbitalc.passes.prune import Budget, choose, prune
from orbitalc.pipelines.artifact import Report
from orbitalc.pipelines.class_order import checked_labels
from orbitalc.pipelines.decoder_training import Learning
from orbitalc.pipelines.inspection import describe_groups
from orbitalc.pipelines.model_data import ModelData, chance, score_count
from orbitalc.robustness.assessment import SURVEY
from orbitalc.robustness.attacks import DEFAULT_EPS
from orbitalc.training import METHODS, Recovery, prune_and_recover
from orbitalc.training.examples import Examples
from orbitalc.training.scores import accuracy, screen

_UNMEASURED = "The pruned model was not recovered, and its accuracy is unmeasured."
_NOTHING_REMOVED = "Pruning removed nothing. `orbitalc inspect` lists the groups and their limits."


@dataclass(frozen=True)
class PruningPlan:
    budget: Budget
    recover: str
    learning: Learning
    data: ModelData | None
    eps: float = DEFAULT_EPS

    def __post_init__(self) -> None:
        if self.recover not in METHODS:
            choices = ", ".join(METHODS)
            raise InputError(f"there is no recovery {self.recover!r}; choose from {choices}")
        if self.recover not in ("auto", "none"):
            if self.data is None:
                raise InputError(f"--recover {self.recover} needs labelled trials; give --data")
            self.data.trials.required_labels()

    @property
    def changes_model(self) -> bool:
        """TRADES hardens a model that loses no filters, too."""
        return bool(self.budget) or self.recover == "trades"


@dataclass(frozen=True)
class Pruned:
    graph: Graph
    pruning: Report
    accuracy: Report | None
    notes: list[str]


def apply_pruning(graph: Graph, plan: PruningPlan, trials: Array) -> Pruned:
    """`trials` rank the filters if the plan has no labelled data."""
    if plan.data is None or plan.data.trials.labels is None:
        return _without_labels(graph, plan.budget, trials, [])
    try:
        labels = checked_labels(graph, plan.data)
    except InputError as error:
        if plan.recover != "none":
            raise InputError(f"{error} (--recover none prunes without labels)") from None
        return _without_labels(graph, plan.budget, trials, [f"The labels went unused: {error}."])
    return _with_labels(graph, plan, plan.data, labels)


def _without_labels(graph: Graph, budget: Budget, trials: Array, notes: list[str]) -> Pruned:
    dependencies = analyze(graph)
    keep = choose(dependencies, budget, importance(dependencies, trials))
    note = _NOTHING_REMOVED if keep.all() else _UNMEASURED
    pruning = _describe(dependencies, keep, budget)
    return Pruned(prune(dependencies, keep), pruning, None, [note, *notes])


def _with_labels(graph: Graph, plan: PruningPlan, data: ModelData, labels: Array) -> Pruned:
    training, learning = data.is_training, plan.learning
    validates = validation_trials(data, labels, learning)
    result = prune_and_recover(
        graph,
        plan.budget,
        data.inputs_of(training),
        labels[training],
        validates[training],
        plan.recover,
        learning.recipe,
        learning.seed,
        learning.progress,
        plan.eps,
    )
    recovered = result.method != "none"
    pruning = _describe(result.dependencies, result.keep, plan.budget) | {
        "recovered": recovered,
        "recovery": _describe_recovery(result, learning),
    }
    stages = {"source": graph, "pruned": result.pruned}
    if recovered:
        stages["recovered"] = result.graph
    notes = [_NOTHING_REMOVED] if plan.budget and result.keep.all() else []
    if repeated := np.count_nonzero(data.trials.is_test & data.seen):
        notes.append(f"{repeated} test trials trained this model, and were not counted as a test.")
    final = remembering(result.graph, data, validates, recovered)
    return Pruned(final, pruning, _accuracies(stages, plan, data, labels, validates), notes)


def validation_trials(data: ModelData, labels: Array, learning: Learning) -> Array:
    """A mask of those that the model kept aside, or a new split if it has seen none of the data."""
    training = data.is_training
    validates = data.validated & training
    if not data.seen[training].any():
        validates[training] = learning.recipe.validation_mask(labels[training], learning.seed)
    return validates


def remembering(graph: Graph, data: ModelData, validates: Array, recovered: bool) -> Graph:
    """The graph, with a record of the data's classes and of the trials that it has now seen."""
    before, training = data.provenance, data.is_training
    if recovered:
        before = before.remembering(data.inputs_of(training), validates[training])
    if before.preprocessing is None:
        with suppress(InputError):  # the trials are not electrodes x samples
            before = replace(
                before, preprocessing=Preprocessing.as_given(data.trials.select(training))
            )
    provenance = replace(
        before,
        classes=data.classes(score_count(graph)),
        class_names=before.class_names or data.trials.class_names,
        simulated=before.simulated or data.trials.simulated,
    )
    return replace(graph, metadata={**graph.metadata, **provenance.to_metadata()})


def _accuracies(
    stages: Mapping[str, Graph], plan: PruningPlan, data: ModelData, labels: Array, validates: Array
) -> Report:
    """On the most independent trials that there are."""
    splits = {"test": data.is_test, "validation": validates, "training": data.is_training}
    split, rows = next((split, rows) for split, rows in splits.items() if rows.any())
    examples = Examples(data.inputs_of(rows), labels[rows])
    measured = {stage: accuracy(graph, examples) for stage, graph in stages.items()}
    facts = {"split": split, "trials": len(examples), "chance": chance(examples.labels)}
    robust = None
    if plan.recover in ("auto", "trades"):
        survived = {
            stage: screen(graph, examples, plan.eps).robust for stage, graph in stages.items()
        }
        robust = {"eps": plan.eps, "attack": SURVEY.name, "recovered": None, **survived}
    return {**facts, "recovered": None, **measured, "robust": robust}


def _describe_recovery(result: Recovery, learning: Learning) -> Report:
    return {
        "method": result.method,
        "reason": result.reason,
        "recipe": learning.recipe.name,
        "seed": learning.seed,
        "epochs": len(result.history.epochs),
    }


def _describe(dependencies: Dependencies, keep: Array, budget: Budget) -> Report:
    groups = describe_groups(dependencies)
    for entry, group in zip(groups, dependencies.groups, strict=True):
        entry["kept"] = np.flatnonzero(keep[group.filters]).tolist()
        for described, layer in zip(entry["layers"], group.layers, strict=True):
            described["kept"] = np.flatnonzero(keep[dependencies.made_by(layer)]).tolist()
    return {"share": budget.share, "recovered": False, "recovery": None, "groups": groups}
