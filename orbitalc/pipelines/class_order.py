"""Labels as a model's outputs, with a check for a model that does not name its classes."""

from __future__ import annotations

import math

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import Array, Graph
from orbitalc.pipelines.model_data import ModelData, score_count
from orbitalc.targets.base import Labels
from orbitalc.training.scores import quick_logits


def checked_labels(graph: Graph, data: ModelData, rows: Array | None = None) -> Array:
    """Every trial's label. The order is checked on `rows`, by default the training trials."""
    count = score_count(graph)
    labels = data.labels(count)
    if not data.provenance.classes:
        rows = data.training_rows() if rows is None else rows
        answers = quick_logits(graph, data.inputs_of(rows)).argmax(1)
        _check_class_order(labels[rows], answers, _order_words(data, count))
    return labels


def training_labels(graph: Graph, data: ModelData) -> Labels:
    numbers = checked_labels(graph, data)[data.training_rows()]
    return Labels(numbers, data.classes(score_count(graph)), data.trials.class_names)


def _order_words(data: ModelData, count: int) -> tuple[str, ...]:
    """What --classes takes to reorder. Names that it gave to numbers would only rename them."""
    classes = data.classes(count)
    label_of = {name: label for label, name in data.trials.class_names.items()}
    return tuple(label_of.get(name, name) for name in classes) if data.trials.renamed else classes


def _check_class_order(labels: Array, answers: Array, classes: tuple[str, ...]) -> None:
    """A model that names no classes may order them otherwise, and so be misjudged."""
    from scipy.optimize import linear_sum_assignment

    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (answers, labels), 1)
    # The small bonus keeps the given order wherever the trials do not speak against it.
    outputs, best = linear_sum_assignment(counts + np.eye(len(classes)) / 2, maximize=True)
    gained = counts[outputs, best].sum() - counts.trace()
    # A model that mostly gives one answer gains from any order that makes it the commonest class.
    beats_guessing = counts[outputs, best].sum() - counts.sum(0).max()
    if min(gained, beats_guessing) > 2 * math.sqrt(len(labels)):
        raise InputError(
            f"the model's outputs seem to be in the order {','.join(classes[at] for at in best)}, "
            f"not {','.join(classes)}; give that order with --classes"
        )
