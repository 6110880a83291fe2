"""The named recipes: every setting of training and recovery, and nothing that needs torch."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import Array

_VALIDATION_SHARE = 0.2
_WARM_UP_STEPS = 5
# A Butterworth edge needs room below the Nyquist frequency.
_HIGHEST_EDGE = 0.45


@dataclass(frozen=True)
class Schedule:
    """How long and how fast Adam runs. `epochs`, if given, overrides both `fewest` settings."""

    learning_rate: float
    batch: int
    epochs: int = 0
    fewest_epochs: int = 1
    fewest_steps: int = 1
    cosine: bool = False
    averaged_share: float = 0.0  # of the steps that the moving average of the weights spans
    smoothing: float = 0.0  # of the labels
    patience: int | None = None  # epochs without a better validation loss before stopping
    training_mode: bool = True  # Dropout is on, and BatchNorm uses the batch's statistics

    def batches_for(self, trials: int) -> int:
        """A remainder of under a quarter of a batch joins the batch before it."""
        return max(math.ceil((trials - max(self.batch // 4, 2) + 1) / self.batch), 1)

    def epochs_for(self, trials: int) -> int:
        for_steps = math.ceil(self.fewest_steps / self.batches_for(trials))
        return self.epochs or max(self.fewest_epochs, for_steps)

    def rate_at(self, step: int, steps: int) -> float:
        if not self.cosine:
            return self.learning_rate
        warmth = min((step + 1) / _WARM_UP_STEPS, 1)
        return self.learning_rate * warmth * (1 + math.cos(math.pi * step / steps)) / 2


@dataclass(frozen=True)
class Trades:
    """`beta` weighs the divergence at a point that `steps` of `step_share` times eps reach."""

    beta: float
    steps: int
    step_share: float
    refresh: int  # optimizer steps for which the attack uses one copy of the weights


@dataclass(frozen=True)
class Recipe:
    """An `adaptive` recipe sizes and starts a network from the trials and augments them. After
    pruning it ranks filters jointly, re-fits layers and distils the unpruned model.
    """

    name: str
    passband: tuple[float, float]
    fewest_validation_trials: int
    adaptive: bool
    training: Schedule
    recovery: Schedule
    trades: Trades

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


_ANNEALED = Schedule(1e-2, 32, cosine=True, averaged_share=0.1, smoothing=0.1)
_DEFAULT = Recipe(
    "default",
    passband=(4.0, 45.0),
    fewest_validation_trials=40,
    adaptive=True,
    training=replace(_ANNEALED, fewest_epochs=175, fewest_steps=200),
    recovery=replace(
        _ANNEALED, learning_rate=3e-2, fewest_epochs=30, fewest_steps=300, training_mode=False
    ),
    trades=Trades(beta=6.0, steps=2, step_share=1.0, refresh=10),
)
_PAPER = Recipe(
    "paper",
    passband=(4.0, 38.0),
    fewest_validation_trials=16,
    adaptive=False,
    training=Schedule(1e-3, 64, epochs=500),
    recovery=Schedule(5e-5, 64, epochs=30, patience=5),
    trades=Trades(beta=2.0, steps=10, step_share=0.25, refresh=4),
)
RECIPES = {recipe.name: recipe for recipe in (_DEFAULT, _PAPER)}


def get_recipe(recipe: str | Recipe) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if recipe not in RECIPES:
        raise InputError(f"there is no recipe {recipe!r}; choose from {', '.join(RECIPES)}")
    return RECIPES[recipe]
