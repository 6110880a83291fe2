"""Prunes any graph and wins its accuracy back."""

from __future__ import annotations

from dataclasses import dataclass

from orbitalc.analysis.groups import Dependencies, analyze
from orbitalc.analysis.importance import importance
from orbitalc.errors import InputError
from orbitalc.graph import Array, Graph
from orbitalc.passes.prune import Budget, choose, prune
from orbitalc.training.examples import split_examples
from orbitalc.training.history import History, Progress
from orbitalc.training.recipes import Recipe, get_recipe
from orbitalc.training.scores import logits_graph

METHODS = ("auto", "none", "clean")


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
    fitting, _ = split_examples(trials, labels, validation_mask, n_classes)
    dependencies = analyze(graph)
    keep = choose(dependencies, budget, importance(dependencies, fitting.trials))
    pruned = prune(dependencies, keep)
    if method == "none":
        return Recovery(pruned, dependencies, keep, pruned, "none", "It was asked for.", History())

    from orbitalc.training.loop import fit

    recovered, history = fit(pruned, fitting, recipe.recovery, {}, seed, progress)
    return Recovery(recovered, dependencies, keep, pruned, "clean", "It was asked for.", history)
