"""From frames to an SPLR-ELM's file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from orbitalc.data import Provenance, Trials
from orbitalc.data.preprocessing import level_of
from orbitalc.errors import InputError
from orbitalc.export import save_graph
from orbitalc.pipelines.artifact import Report
from orbitalc.pipelines.decoder_training import describe_split, split_notes
from orbitalc.pipelines.model_data import describe_data, simulation_notes
from orbitalc.splr.model import Elm
from orbitalc.splr.settings import Settings
from orbitalc.splr.storage import stored_graph

ELM_ARCHITECTURE = "splr-elm"


def train_elm_into(
    path: Path,
    trials: Trials,
    settings: Settings,
    seed: int,
    advance: Callable[[str, int, int], None] | None,
) -> Report:
    training, test = trials.training, trials.test
    if not len(training):
        raise InputError(f"{trials.source} holds no training trials")
    names, shape = training.used_names, trials.signals.shape[1:]
    classes = tuple(dict.fromkeys(names.values()))
    known = Provenance(None, classes, names, simulated=trials.simulated)
    frames, labels = known.inputs(training, shape), training.label_indices(classes)
    known = replace(known.learning(frames), level=level_of(frames))
    test_frames, test_labels = known.inputs(test, shape), test.label_indices(classes)

    def show(epoch: int, mistakes: float) -> None:
        if advance:
            advance(f"{mistakes:.1%} mistakes", epoch, settings.epochs)

    elm = Elm.start(settings, frames, len(classes), seed)
    elm.train(frames, labels, show)
    save_graph(stored_graph(elm, known), path)

    repeated, _ = known.recognise(test_frames)
    splits = {
        "training": (frames, labels),
        "test": (test_frames[~repeated], test_labels[~repeated]),
    }
    return {
        "architecture": ELM_ARCHITECTURE,
        "seed": seed,
        "settings": asdict(settings),
        "hidden_units": elm.layer.units,
        "parameters": elm.readout.weights.size,
        "data": describe_data(trials),
        "input_shape": list(shape),
        "classes": list(classes),
        "epochs": settings.epochs,
        "splits": {
            name: describe_split(y, float(np.mean(elm.scores(x).argmax(1) == y)))
            if len(y)
            else None
            for name, (x, y) in splits.items()
        },
        "notes": [*simulation_notes(known, trials), *trials.notes, *split_notes(trials, repeated)],
    }
