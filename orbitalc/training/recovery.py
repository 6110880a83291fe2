"""Prunes any graph and wins its accuracy back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from orbitalc.analysis.groups import Dependencies, analyze
from orbitalc.analysis.importance import importance, joint_importance
from orbitalc.analysis.logits import logits_graph
from orbitalc.errors import InputError
from orbitalc.graph import Array, Constant, Graph
from orbitalc.passes.prune import Budget, choose, prune
from orbitalc.robustness.attacks import DEFAULT_EPS, checked_eps
from orbitalc.training.augmentation import Augmenter
from orbitalc.training.borrowing import with_loans
from orbitalc.training.examples import Examples, split_examples
from orbitalc.training.history import History, Progress
from orbitalc.training.layers import Handling
from orbitalc.training.recipes import Recipe, get_recipe
from orbitalc.training.refit import refit
from orbitalc.training.scores import accuracy, quick_logits, screen
from orbitalc.training.survey import is_phase_locked

if TYPE_CHECKING:
    from orbitalc.training.loop import Lesson

METHODS = ("auto", "none", "clean", "trades")
_ORDER_IN_TIES = ("clean", "none", "trades")
_ASKED = "It was asked for."
_PROBE_TRIALS = 256


@dataclass(frozen=True)
class Recovery:
    """`pruned` is `prune(dependencies, keep)`. `graph` is that, after `method`, never auto.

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
    eps: float = DEFAULT_EPS,
) -> Recovery:
    """Prunes a classifier and fine-tunes what is left. Ports and metadata stay as they are.

    `trials` are training trials, never test trials, in the graph's input layout, and `labels`
    index its first output. Trials where `validation_mask` is True only stop the fine-tuning and
    decide `auto`. `progress` is called after each epoch. `eps` is the radius that `trades` and
    `auto` attack in. Method `none` does not need torch.
    """
    recipe, eps = get_recipe(recipe), checked_eps(eps)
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
    start, handling = pruned, {}
    if recipe.adaptive:
        if not keep.all():
            keep = choose(dependencies, budget, _scores_for_refit(dependencies, fitting, random))
            pruned = prune(dependencies, keep)
        start = refit(dependencies, keep, pruned, probes, random)
        handling = with_loans(paced_by_size(start), dependencies, keep, start, probes)

    def recover(how: str) -> Recovery:
        from orbitalc.training.loop import fit
        from orbitalc.training.trades import with_trades

        lesson = _lesson(graph, handling, fitting, recipe, seed)
        if how == "trades":
            lesson = with_trades(lesson, recipe.trades, eps, seed)
        tuned, history = fit(start, fitting, validation, lesson, seed, progress)
        return Recovery(tuned, dependencies, keep, pruned, how, _ASKED, history)

    if method != "auto":
        return recover(method)
    if not validation:
        return _unless_failed(unrecovered, recover("clean"), fitting)
    return _best(unrecovered, recover, validation, eps)


def _scores_for_refit(
    dependencies: Dependencies, fitting: Examples, random: np.random.Generator
) -> Array:
    """On blended trials: a few fitting trials are explained too easily, by any filters."""
    augment = Augmenter(fitting, is_phase_locked(fitting, random), random)
    trials = augment.blended(np.resize(random.permutation(len(fitting)), _PROBE_TRIALS))
    logits = quick_logits(dependencies.graph, trials)
    return joint_importance(dependencies, trials, logits - logits.mean(1, keepdims=True))


def _lesson(
    teacher: Graph, handling: dict[Constant, Handling], fitting: Examples, recipe: Recipe, seed: int
) -> Lesson:
    from orbitalc.training.loop import Lesson
    from orbitalc.training.objectives import cross_entropy, distillation

    schedule, random = recipe.recovery, np.random.default_rng([seed, 4])
    if not recipe.adaptive:
        return Lesson(schedule, cross_entropy(schedule.smoothing))
    augment = Augmenter(fitting, is_phase_locked(fitting, random), random)
    objective = distillation(teacher, schedule.smoothing)
    return Lesson(schedule, objective, augment.blended, handling)


def paced_by_size(graph: Graph) -> dict[Constant, Handling]:
    """Steps in proportion to each weight's size, which an imported model's units leave open."""
    return {
        constant: Handling(float(np.sqrt(np.square(constant.array, dtype=float).mean())))
        for constant in graph.constants
        if constant.role == "weight"
    }


def _unless_failed(raw: Recovery, tuned: Recovery, fitting: Examples) -> Recovery:
    """Fitting trials flatter a recovery, so all that they can reveal is one that failed.

    They lie far from the boundary too, and so cannot show whether TRADES would pay.
    """
    without, after = accuracy(raw.graph, fitting), accuracy(tuned.graph, fitting)
    reason = (
        f"Accuracy on {len(fitting)} training trials is {after:.1%} with recovery and "
        f"{without:.1%} without. There are no validation trials to judge TRADES by; "
        "ask for it with --recover trades."
    )
    return replace(tuned if after >= without else raw, reason=reason, history=tuned.history)


def _best(
    raw: Recovery, recover: Callable[[str], Recovery], validation: Examples, eps: float
) -> Recovery:
    """The highest sum of clean and robust accuracy."""
    results = {"none": raw, "clean": recover("clean")}
    scores = {how: screen(result.graph, validation, eps) for how, result in results.items()}
    skipped = ""
    if scores["clean"].robust == scores["clean"].clean:
        skipped = " TRADES was not tried, because the attack broke no trial."
    elif not scores["clean"].robust:
        skipped = " TRADES was not tried, because the attack broke every trial; check --eps."
    else:
        results["trades"] = recover("trades")
        scores["trades"] = screen(results["trades"].graph, validation, eps)
    totals = {how: round(sum(scores[how]), 9) for how in _ORDER_IN_TIES if how in scores}
    best = max(totals, key=totals.__getitem__)
    listed = "; ".join(f"{how} {s.clean:.1%} and {s.robust:.1%}" for how, s in scores.items())
    reason = f"Clean and robust accuracy on {len(validation)} validation trials: {listed}.{skipped}"
    history = results["clean" if best == "none" else best].history
    return replace(results[best], reason=reason, history=history)
