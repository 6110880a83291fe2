"""The named recipes: every setting of training and recovery, and nothing that needs torch."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import Array

_VALIDATION_SHARE = 0.2
# A Butterworth edge needs room below the Nyquist frequency.
_HIGHEST_EDGE = 0.45


@dataclass(frozen=True)
class Schedule:
    """Adam for `epochs` epochs, or for about `steps` steps if those are given instead."""

    learning_rate: float
    batch: int
    epochs: int = 0
    steps: int = 0
    cosine: bool = False
    patience: int | None = None  # epochs without a better validation loss before stopping

    def epochs_for(self, trials: int) -> int:
        return self.epochs or math.ceil(self.steps / math.ceil(trials / self.batch))


@dataclass(frozen=True)
class Recipe:
    name: str
    passband: tuple[float, float]
    fewest_validation_trials: int
    training: Schedule
    recovery: Schedule

    def band(self, sfreq: float | None) -> tuple[float, float] | None:
        """The band-pass edges in Hz, or None for no filter: the rate is unknown or too low."""
        if sfreq is None:
            return None
        low, high = self.passband[0], min(self.passband[1], _HIGHEST_EDGE * sfreq)
        return (low, high) if high >= 2 * low else None

    def validation_mask(self, labels: Array, seed: int) -> Array:
        """For each training trial, whether it validates: a fifth of each class.

        All False where that would be too few to choose by; training then runs a fixed schedule.
        """
        mask = np.zeros(len(labels), bool)
        wanted = round(len(labels) * _VALIDATION_SHARE)
        if wanted < self.fewest_validation_trials:
            return mask
        order = np.random.default_rng(seed).permutation(len(labels))
        shuffled, place = np.asarray(labels)[order], np.zeros(len(labels))
        for label in np.unique(shuffled):
            count = np.count_nonzero(shuffled == label)
            place[shuffled == label] = (np.arange(count) + 0.5) / count
        # Every class is spread evenly over (0, 1), so the lowest places are a stratified sample.
        candidates = np.argsort(place, kind="stable")[:wanted]
        mask[order[candidates[place[candidates] < 0.5]]] = True
        return mask


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "default",
            passband=(4.0, 45.0),
            fewest_validation_trials=40,
            training=Schedule(3e-3, 32, steps=400, cosine=True),
            recovery=Schedule(1e-3, 32, steps=200, cosine=True),
        ),
        Recipe(
            "paper",
            passband=(4.0, 38.0),
            fewest_validation_trials=16,
            training=Schedule(1e-3, 64, epochs=500),
            recovery=Schedule(5e-5, 64, epochs=30, patience=5),
        ),
    )
}


def get_recipe(recipe: str | Recipe) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if recipe not in RECIPES:
        raise InputError(f"there is no recipe {recipe!r}; choose from {', '.join(RECIPES)}")
    return RECIPES[recipe]
