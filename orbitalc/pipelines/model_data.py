"""Data as one model takes it: preprocessed, and split by what that model has already seen."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from orbitalc.analysis.logits import logits_graph
from orbitalc.data import Data, Provenance, Reading, Trials, load_trials
from orbitalc.data.labels import is_number, numbering
from orbitalc.data.mne_sources import MOST_VOLTS
from orbitalc.data.rows import rows_of
from orbitalc.data.trials import listed
from orbitalc.equivalence import first_outputs, graph_model
from orbitalc.errors import InputError
from orbitalc.graph import Array, Graph
from orbitalc.pipelines.artifact import Report

_PROBED_TRIALS, _LEAST_SPREAD = 8, 1e-3


@dataclass(frozen=True, eq=False)
class ModelData:
    """`inputs` and the masks have one row for each of `trials`."""

    trials: Trials
    provenance: Provenance
    inputs: Array

    @classmethod
    def load(cls, graph: Graph, data: Data, reading: Reading) -> ModelData:
        provenance = Provenance.from_metadata(graph.metadata)
        trials = load_trials(data, reading, provenance.cut)
        inputs = provenance.inputs(trials, graph.input.shape)
        if provenance.preprocessing and (odd := provenance.preprocessing.odd_electrodes(inputs)):
            note = f"Electrode {listed(odd)} is dead or far out of scale, so distrust the results."
            trials = replace(trials, notes=(*trials.notes, note))
        if not provenance.preprocessing:
            _warn_of_volts(graph, inputs[:_PROBED_TRIALS])
        return cls(trials, provenance, inputs)

    @cached_property
    def _recognised(self) -> tuple[Array, Array]:
        return self.provenance.recognise(self.inputs)

    @property
    def seen(self) -> Array:
        return self._recognised[0] | self._recognised[1]

    @property
    def validated(self) -> Array:
        return self._recognised[1]

    @property
    def is_training(self) -> Array:
        """Without a split in the data, the trials that the model has seen, or else all."""
        if self.trials.is_test.any() or not self.seen.any():
            return ~self.trials.is_test
        return self.seen

    @property
    def is_test(self) -> Array:
        return ~self.is_training & ~self.seen

    def rows(self, split: str) -> Array:
        """The trial numbers of one of the data's own splits. Without a split, all are `test`."""
        is_test = self.trials.is_test
        masks = {"test": is_test | ~is_test.any(), "train": ~is_test, "all": is_test | True}
        if split not in masks:
            raise InputError(f"there is no split {split!r}; choose from {', '.join(masks)}")
        return self._some(masks[split])

    def training_rows(self) -> Array:
        return self._some(self.is_training)

    def inputs_of(self, rows: Array) -> Array:
        return rows_of(self.inputs, rows)

    def training_inputs(self) -> Array:
        return self.inputs_of(self.training_rows())

    def _some(self, mask: Array) -> Array:
        if not mask.any():
            raise InputError(f"{self.trials.source} holds no training trials")
        return np.flatnonzero(mask)

    def classes(self, outputs: int) -> tuple[str, ...]:
        """The class of each output: as the model remembers it, or else in the data's order."""
        if self.provenance.classes:
            return self.provenance.classes
        names = tuple(dict.fromkeys(self.trials.class_names.values()))
        if len(names) == outputs:
            return names
        if all(map(is_number, names)):
            return tuple(numbering(names, outputs, self.trials.source))
        raise InputError(
            f"the model has {outputs} outputs, but {self.trials.source} has the classes "
            f"{listed(names)}; list the class of each output with --classes"
        )

    def labels(self, outputs: int) -> Array:
        """For each trial, the output that should be the largest."""
        return self.trials.label_indices(self.classes(outputs), self.provenance.class_names)


def _warn_of_volts(graph: Graph, inputs: Array) -> None:
    """MNE gives volts, which to a model trained on microvolts all look like zero."""
    if not 0 < (deviation := inputs.std(0).mean()) < MOST_VOLTS:
        return
    outputs = first_outputs(graph_model(graph), inputs)
    if np.ptp(outputs, axis=0).max() < _LEAST_SPREAD * np.abs(outputs).max():
        warnings.warn(
            f"the trials vary by only {deviation:.0e}, as in volts, and the model gives them all "
            "the same output; scale them as in its training, for example with "
            "epochs.apply_function(lambda x: x * 1e6)",
            stacklevel=2,
        )


def describe_data(trials: Trials) -> Report:
    return {"source": trials.source, "simulated": trials.simulated, "trials": len(trials)}


def simulation_notes(provenance: Provenance, trials: Trials | None = None) -> list[str]:
    if trials is not None and trials.simulated:
        return ["The data is simulated, so these results say nothing about real EEG."]
    return ["The model was trained on simulated data."] if provenance.simulated else []


def score_count(graph: Graph) -> int:
    """How many classes the first output scores. A single score stands for two."""
    return logits_graph(graph).outputs[0].size


def chance(labels: Array) -> float:
    """The accuracy of always answering the most frequent class."""
    return float(np.bincount(labels).max() / len(labels))
