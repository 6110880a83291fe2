"""Prunes any graph and wins its accuracy back."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from orbitalc.analysis.groups import Dependencies, analyze
from orbitalc.analysis.importance import importance
from orbitalc.analysis.logits import logits_graph
from orbitalc.errors import InputError
from orbitalc.graph import Array, Constant, Graph
from orbitalc.passes.prune import Budget, choose, prune
from orbitalc.training.augmentation import Augmenter
from orbitalc.training.examples import Examples, split_examples
from orbitalc.training.history import History, Progress
from orbitalc.training.layers import Handling
from orbitalc.training.recipes import Recipe, get_recipe
from orbitalc.training.refit import refit
from orbitalc.training.scores import accuracy
from orbitalc.training.survey import is_phase_locked

METHODS = ("auto", "none", "clean")
_ASKED = "It was asked for."
_PROBE_TRIALS = 256


@dataclass(frozen=True)
class Recovery:
    """`pruned` is `prune(dependencies, keep)`. `graph` is that, after `method`: none or clean.

    `reason` is a sentence that says why this method was used.
    """

    graph: Graph
    dependencies: Dependencies
    keep: Array
    pruned: Graph
    method: str
    reason: str
    history: History


def prune_and_recover(
    graph: Graph,
    budget: Budget,
    trials: Array,
    labels: Array,
    validation_mask: Array | None,
    method: str = "auto",
    recipe: str | Recipe = "default",
    seed: int = 0,
    progress: Progress | None = None,
) -> Recovery:
    """Prunes a classifier and fine-tunes what is left. Ports and metadata stay as they are.

    `trials` are training trials, never test trials, in the graph's input layout, and `labels`
    index its first output. Trials where `validation_mask` is True only stop the fine-tuning and
    decide `auto`. `progress` is called after each epoch. Method `none` does not need torch.
    """
    recipe = get_recipe(recipe)
    if method not in METHODS:
        raise InputError(f"there is no recovery {method!r}; choose from {', '.join(METHODS)}")
    n_classes = logits_graph(graph).outputs[0].size
    fitting, validation = split_examples(trials, labels, validation_mask, n_classes)
    if fitting.trials.shape[1:] != graph.input.shape:
        raise InputError(
            f"the model takes trials of shape {graph.input.shape}, not {fitting.trials.shape[1:]}"
        )
    dependencies, random = analyze(graph), np.random.default_rng([seed, 2])
    probes = fitting.sample(_PROBE_TRIALS, random).trials
    keep = choose(dependencies, budget, importance(dependencies, probes))
    pruned = prune(dependencies, keep)
    unrecovered = Recovery(pruned, dependencies, keep, pruned, "none", _ASKED, History())
    if method == "none":
        return unrecovered
    if method == "auto" and keep.all():
        return replace(unrecovered, reason="Pruning removed nothing.")

    from orbitalc.training.loop import Lesson, fit
    from orbitalc.training.objectives import cross_entropy, distillation

    start, schedule = pruned, recipe.recovery
    if recipe.adaptive:
        start = refit(dependencies, keep, pruned, probes, random)
        augment = Augmenter(fitting, is_phase_locked(fitting, random), random)
        objective = distillation(graph, schedule.smoothing)
        lesson = Lesson(schedule, objective, augment, _paced_by_size(start))
    else:
        lesson = Lesson(schedule, cross_entropy(schedule.smoothing))
    tuned, history = fit(start, fitting, validation, lesson, seed, progress)
    recovered = replace(unrecovered, graph=tuned, method="clean", history=history)
    return recovered if method == "clean" else _better(unrecovered, recovered, fitting, validation)


def _paced_by_size(graph: Graph) -> dict[Constant, Handling]:
    """Steps in proportion to each weight's size, which an imported model's units leave open."""
    return {
        constant: Handling(float(np.sqrt(np.square(constant.array, dtype=float).mean())))
        for constant in graph.constants
        if constant.role == "weight"
    }


def _better(raw: Recovery, tuned: Recovery, fitting: Examples, validation: Examples) -> Recovery:
    """Fitting trials flatter a recovery, so all that they can reveal is one that failed."""
    examples, kind = (validation, "validation") if validation else (fitting, "training")
    without, after = accuracy(raw.graph, examples), accuracy(tuned.graph, examples)
    reason = (
        f"Accuracy on {len(examples)} {kind} trials is {after:.1%} with recovery "
        f"and {without:.1%} without."
    )
    return replace(tuned if after >= without else raw, reason=reason, history=tuned.history)
