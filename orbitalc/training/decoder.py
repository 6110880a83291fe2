"""Trains a decoder from nothing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import Array, Graph
from orbitalc.training.architectures import Setting, adapted, published
from orbitalc.training.augmentation import Augmenter
from orbitalc.training.examples import split_examples
from orbitalc.training.history import History, Progress
from orbitalc.training.layers import merged_classifier
from orbitalc.training.recipes import Recipe, get_recipe
from orbitalc.training.scores import accuracy
from orbitalc.training.survey import is_phase_locked


@dataclass(frozen=True)
class TrainedDecoder:
    """`graph` takes electrodes x samples and gives class logits. Accuracies are fractions."""

    graph: Graph
    history: History
    fitting_accuracy: float
    validation_accuracy: float | None


def train_decoder(
    architecture: str,
    trials: Array,
    labels: Array,
    validation_mask: Array | None,
    n_classes: int,
    sfreq: float | None = None,
    recipe: str | Recipe = "default",
    seed: int = 0,
    progress: Progress | None = None,
) -> TrainedDecoder:
    """Trains `eegnet` or `shallow`.

    `trials` are the filtered and scaled training trials, as trials x electrodes x samples, and
    `labels` count from 0. Trials where `validation_mask` is True only choose the epoch to keep;
    `Recipe.validation_mask` makes one. `progress` is called after each epoch.
    """
    recipe = get_recipe(recipe)
    if np.ndim(trials) != 3:
        raise InputError(f"trials must be trials x electrodes x samples, not {np.shape(trials)}")
    if n_classes < 2:
        raise InputError(f"training needs at least 2 classes, not {n_classes}")
    fitting, validation = split_examples(trials, labels, validation_mask, n_classes)
    if empty := sorted(set(range(n_classes)) - set(fitting.labels.tolist())):
        raise InputError(f"class {empty[0]} (counting from 0) has no trials to train on")

    from orbitalc.training.loop import Lesson, fit
    from orbitalc.training.objectives import cross_entropy

    random, augment = np.random.default_rng([seed, 1]), None
    if recipe.adaptive:
        phase_locked = is_phase_locked(fitting, random)
        stack = adapted(architecture, Setting(fitting, sfreq, phase_locked, random), n_classes)
        augment = Augmenter(fitting, phase_locked, random)
    else:
        stack = published(architecture, fitting.trials.shape[1:], n_classes, random)
    objective = cross_entropy(recipe.training.smoothing)
    lesson = Lesson(recipe.training, objective, augment, stack.handling)
    graph, history = fit(stack.graph, fitting, validation, lesson, seed, progress)
    graph = merged_classifier(graph)
    validated = accuracy(graph, validation) if validation else None
    return TrainedDecoder(graph, history, accuracy(graph, fitting), validated)
