"""From data to a trained model file that remembers its preprocessing and its split."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from orbitalc.analysis.cost import cost_of
from orbitalc.data import Prepared, Provenance, Trials, prepare_training
from orbitalc.data.rows import rows_of
from orbitalc.data.trials import UNFILTERED, Band
from orbitalc.errors import InputError
from orbitalc.export import save_graph
from orbitalc.graph import Array, Graph
from orbitalc.pipelines.artifact import Report
from orbitalc.pipelines.model_data import chance, describe_data, simulation_notes
from orbitalc.robustness.attacks import checked_seed
from orbitalc.training import Progress, Recipe, TrainedDecoder, get_recipe, train_decoder
from orbitalc.training.examples import Examples
from orbitalc.training.scores import accuracy


@dataclass(frozen=True)
class TrainedModel:
    """A model file. It can stand in for its path."""

    path: Path
    report: Report

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"TrainedModel({str(self.path)!r})"


@dataclass(frozen=True)
class Learning:
    """How to run gradient descent, for training or for recovery."""

    recipe: Recipe
    seed: int
    progress: Progress | None

    @classmethod
    def choose(
        cls, recipe: str | Recipe, seed: int, epochs: int | None, progress: Progress | None
    ) -> Learning:
        chosen = get_recipe(recipe)
        if epochs is not None:
            if epochs < 1:
                raise InputError(f"epochs must be at least 1, not {epochs}")
            chosen = replace(
                chosen,
                training=replace(chosen.training, epochs=epochs),
                recovery=replace(chosen.recovery, epochs=epochs),
            )
        return cls(chosen, checked_seed(seed), progress)


def with_holdout(trials: Trials, share: float) -> Trials:
    """Makes the last trials the test split, since neighbours in time resemble each other."""
    if not 0 <= share < 1:
        raise InputError(f"holdout must be at least 0 and below 1, not {share:g}")
    if share and trials.is_test.any():
        raise InputError(f"{trials.source} has a test split of its own; leave out --holdout")
    if not share:
        return trials
    labels, is_test = trials.required_labels(), np.zeros(len(trials), bool)
    blocks = np.split(np.arange(len(trials)), np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    # Trials that are sorted by class give the last of each class.
    for rows in blocks if len(blocks) == len(set(labels)) else [np.arange(len(trials))]:
        is_test[rows[len(rows) - math.ceil(round(share * len(rows), 9)) :]] = True
    return replace(trials, is_test=is_test)


def train_into(
    path: Path, architecture: str, trials: Trials, band: Sequence[float] | None, learning: Learning
) -> Report:
    prepared = prepare_training(trials, _band(band, learning.recipe, trials))
    # Any fault in the test split should show now, and not after the training.
    test = Examples(
        prepared.preprocessing.apply(trials.test), trials.test.label_indices(prepared.classes)
    )
    decoder, validates = _train(architecture, prepared, learning)
    provenance = Provenance(
        prepared.preprocessing, prepared.classes, prepared.class_names, simulated=trials.simulated
    ).remembering(prepared.inputs, validates)
    graph = replace(decoder.graph, metadata=provenance.to_metadata())
    save_graph(graph, path)

    repeated = np.logical_or(*provenance.recognise(test.trials))
    test = Examples(rows_of(test.trials, ~repeated), test.labels[~repeated])
    steps = prepared.preprocessing
    return {
        "architecture": architecture,
        "recipe": learning.recipe.name,
        "seed": learning.seed,
        "parameters": cost_of(graph).parameters,
        "data": describe_data(trials),
        "input_shape": list(steps.shape),
        "sfreq": steps.sfreq,
        "band": [edge if 0 < edge < math.inf else None for edge in steps.band],
        "classes": list(prepared.classes),
        "epochs": len(decoder.history.epochs),
        "splits": {
            "training": describe_split(prepared.labels[~validates], decoder.fitting_accuracy),
            "validation": describe_split(prepared.labels[validates], decoder.validation_accuracy),
            "test": describe_split(test.labels, accuracy(graph, test) if len(test) else None),
        },
        "notes": [*simulation_notes(provenance, trials), *_notes(trials, prepared, repeated)],
    }


def _band(wanted: Sequence[float] | None, recipe: Recipe, trials: Trials) -> Band | None:
    if wanted is not None:
        if len(wanted) not in (0, 2):
            raise InputError(f"a band is a low and a high edge in Hz, not {list(wanted)}")
        return (wanted[0], wanted[1]) if len(wanted) else UNFILTERED
    usual, (low, high) = recipe.band(trials.sfreq), trials.band
    # Amplifiers pass far more than a recipe wants, so such a band is one that somebody chose.
    return None if usual and low > 0 and high <= usual[1] else usual


def _train(
    architecture: str, prepared: Prepared, learning: Learning
) -> tuple[TrainedDecoder, Array]:
    """Numbers the classes as they first appear, so that their spelling cannot affect training."""
    places = np.argsort(np.argsort(np.unique(prepared.labels, return_index=True)[1]))
    labels = places[prepared.labels]
    validates = learning.recipe.validation_mask(labels, learning.seed)
    decoder = train_decoder(
        architecture,
        prepared.inputs,
        labels,
        validates,
        len(prepared.classes),
        prepared.preprocessing.sfreq,
        learning.recipe,
        learning.seed,
        learning.progress,
    )
    return replace(decoder, graph=_with_outputs(decoder.graph, places)), validates


def _with_outputs(graph: Graph, order: Array) -> Graph:
    """The graph with the rows of its last, dense layer in another order."""
    (last,) = graph.outputs
    constants = (constant.holding(constant.array[order]) for constant in last.constants)
    return replace(graph, outputs=(last.on(last.source, *constants),))


def describe_split(labels: Array, share_right: float | None) -> Report | None:
    if not len(labels):
        return None
    return {"trials": len(labels), "accuracy": share_right, "chance": chance(labels)}


def _notes(trials: Trials, prepared: Prepared, repeated: Array) -> list[str]:
    steps, notes = prepared.preprocessing, list(trials.notes)
    if steps.sfreq is None:
        notes.append("The sampling rate is unknown, so nothing was filtered. --sfreq gives it.")
    if flat := np.flatnonzero(steps.gain == 0).tolist():
        names = (steps.electrodes[row] if steps.electrodes else str(row) for row in flat)
        notes.append(f"The model ignores the electrodes that were flat: {', '.join(names)}.")
    return [*notes, *split_notes(trials, repeated)]


def split_notes(trials: Trials, repeated: Array) -> list[str]:
    notes = []
    if repeated.any():
        notes.append(f"{repeated.sum()} test trials repeat training trials, and were not counted.")
    if not trials.is_test.any():
        notes.append(
            "The data has no test split, so test accuracy is unmeasured. Give a later session as "
            "a second --data, or use --holdout 0.25."
        )
    return notes
