"""Labelled trials, checked once and split into those that fit and those that validate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from orbitalc.data.rows import finite_rows
from orbitalc.errors import InputError
from orbitalc.graph import Array


@dataclass(frozen=True, eq=False)
class Examples:
    trials: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def sample(self, count: int, random: np.random.Generator) -> Examples:
        """At most `count` of them."""
        if len(self) <= count:
            return self
        chosen = random.permutation(len(self))[:count]
        return Examples(self.trials[chosen], self.labels[chosen])


def split_examples(
    trials: Array, labels: Array, validation_mask: Array | None, n_classes: int
) -> tuple[Examples, Examples]:
    """The fitting trials and the validation trials, of which there may be none."""
    trials, labels = np.asarray(trials, np.float32), np.asarray(labels)
    mask = np.zeros(len(trials), bool) if validation_mask is None else np.asarray(validation_mask)
    if labels.shape != trials.shape[:1]:
        raise InputError(f"there are {len(trials)} trials, but labels of shape {labels.shape}")
    if mask.shape != labels.shape or mask.dtype != bool:
        raise InputError(f"the validation mask must be {len(trials)} booleans, one for each trial")
    if np.count_nonzero(~mask) < 2:
        raise InputError(f"training needs at least 2 trials, not {np.count_nonzero(~mask)}")
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= n_classes:
        raise InputError(
            f"the model has {n_classes} classes, so labels must be integers from 0 to "
            f"{n_classes - 1}, not {np.unique(labels)[:12].tolist()}"
        )
    if not finite_rows(trials).all():
        raise InputError("the trials hold NaN or infinity")
    labels = labels.astype(np.int64)
    return Examples(trials[~mask], labels[~mask]), Examples(trials[mask], labels[mask])
