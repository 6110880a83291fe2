"""An SPLR-ELM in place of a decoder's linear classifier, made to adapt within a few dozen trials.

A rule that only adds learns slowly from thousands of features. So a fixed projection keeps the few
directions that matter, and the read-out starts as a copy of the classifier, not from nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import FLOAT32, Array
from orbitalc.splr.dense import DenseLayer
from orbitalc.splr.levels import Levels
from orbitalc.splr.model import Elm, require_classes
from orbitalc.splr.readout import Readout
from orbitalc.splr.settings import Settings

# The projection gives signed levels of this many bits, with room for eight deviations.
LEVEL_BITS, _LEVELS, _DEVIATION = 7, 32, 8.0
_SETTINGS = Settings(units=512, input_bits=LEVEL_BITS, weight_bits=12, clip=1e9, average_period=4)
# The share of the projection's variance that goes to the classifier's own scores.
_SCORE_SHARE = 0.3
# 0 keeps the directions' sizes, and 1 makes them equal. Faint ones are mostly noise.
_WHITENING, _FAINTEST = 0.35, 0.03
# In deviations of a unit's sum. Units that seldom fire disturb fewer other trials as they learn.
_THRESHOLD, _THRESHOLD_SPREAD = 1.0, 0.5
# In deviations of the scores: how far one update moves a score, and the lead that needs none.
_RATE, _MARGIN = 0.1, 0.5
_COPIED_TRIALS, _RIDGE = 4096, 500.0
# A classifier is fitted anew if that beats it by this much on trials that it was not fitted to.
_REFIT_GAIN, _FOLDS, _FEWEST_TRIALS = 0.05, 5, 8


@dataclass(frozen=True, eq=False)
class SplrHead:
    """`elm` takes `features @ weights + biases`. `refitted` if the classifier was of no use."""

    weights: Array
    biases: Array
    elm: Elm
    refitted: bool

    @classmethod
    def fit(
        cls, features: Array, weights: Array, biases: Array, labels: Array, seed: int
    ) -> SplrHead:
        """`features` are trials x steps x filters, and the classifier's `weights` are steps x
        filters x classes."""
        require_classes(len(biases))
        if len(labels) < _FEWEST_TRIALS or len(np.unique(labels)) < 2:
            raise InputError(
                f"the head needs {_FEWEST_TRIALS} training trials of two classes or more, and has "
                f"{len(labels)} of {len(np.unique(labels))}"
            )
        random, flat = np.random.default_rng(seed), features.reshape(len(features), -1)
        matrix = weights.reshape(flat.shape[1], -1)
        refit = _better_classifier(flat, (flat @ matrix + biases).argmax(1), labels, len(biases))
        matrix, biases = refit or (matrix, biases)
        matrix, biases = matrix - matrix.mean(1, keepdims=True), biases - biases.mean()
        mean = flat.mean(0)
        projection = _projection(flat - mean, matrix.reshape(weights.shape), random)
        elm = _copy((flat - mean) @ projection, flat @ matrix + biases, random, seed)
        return cls(projection, -mean @ projection, elm, refit is not None)


def _better_classifier(
    features: Array, answers: Array, labels: Array, classes: int
) -> tuple[Array, Array] | None:
    """For a decoder that was trained on other people, or not at all."""
    if (accuracy := np.mean(answers == labels)) > 1 - _REFIT_GAIN:
        return None
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    targets, scale = np.eye(classes)[labels], features.std(0) + 0.1 * features.std(0).mean() + 1e-30
    ridge = RidgeCV(features.shape[1] * np.geomspace(1e-3, 1e2, 11))
    folds = PredefinedSplit(_folds(labels))
    unseen = cross_val_predict(ridge, features / scale, targets, cv=folds).argmax(1)
    if np.mean(unseen == labels) < accuracy + _REFIT_GAIN:
        return None
    ridge.fit(features / scale, targets)
    return (ridge.coef_ / scale).T, ridge.intercept_


def _folds(labels: Array) -> Array:
    """Each takes a run of every class's trials, since those often come sorted by class."""
    members = labels[:, None] == np.unique(labels)
    progress = (members.cumsum(0) / members.sum(0))[members]
    return progress.argsort(kind="stable").argsort() * _FOLDS // len(labels)


def _projection(centred: Array, weights: Array, random: np.random.Generator) -> Array:
    """Spans the scores, and each filter's features weighted over time as the classifier does."""
    steps, filters, classes = weights.shape
    courses = np.linalg.svd(weights.swapaxes(0, 1), full_matrices=False)[0][..., 0]
    by_filter = (courses.T[..., None] * np.eye(filters)).reshape(steps * filters, filters)
    deviations = (centred @ by_filter).std(0)
    if not deviations.any():
        raise InputError("the decoder gives the same features for every training trial")
    by_filter /= np.maximum(deviations, _FAINTEST * deviations.mean())
    scores = _strongest(centred, weights.reshape(-1, classes), min(classes - 1, _LEVELS // 2))
    rest = _strongest(centred, by_filter, min(_LEVELS - scores.shape[1], len(centred) // 2))
    both = np.hstack([scores * math.sqrt(_SCORE_SHARE), rest * math.sqrt(1 - _SCORE_SHARE)])
    # A rotation gives every level the same share of each direction, and so of the range.
    spread: Array = both @ np.linalg.qr(random.standard_normal((_LEVELS, both.shape[1])))[0].T
    return spread * (_DEVIATION / (centred @ spread).std(0).max())


def _strongest(centred: Array, directions: Array, count: int) -> Array:
    """The principal mixtures of these directions, partly whitened, with a total variance of 1."""
    _, sizes, mixtures = np.linalg.svd(centred @ directions, full_matrices=False)
    sizes = np.maximum(sizes, _FAINTEST * sizes[0] or 1.0)
    kept: Array = directions @ (mixtures[:count].T / sizes[:count] ** _WHITENING)
    return kept / (math.sqrt((centred @ kept).var(0).sum()) or 1.0)


def _copy(frames: Array, scores: Array, random: np.random.Generator, seed: int) -> Elm:
    """A model that gives these scores at the frames and around them, where drift will take them."""
    middle = 2 ** (LEVEL_BITS - 1)
    levels = Levels(np.ones(1, FLOAT32), np.full(1, middle, FLOAT32), 2 * middle - 1)
    layer = DenseLayer.fit(_SETTINGS, frames.shape[1:], levels(frames), random)
    sums, offsets = levels(frames) @ layer.weights, random.standard_normal(layer.units)
    thresholds = sums.mean(0) + sums.std(0) * (_THRESHOLD + _THRESHOLD_SPREAD * offsets)
    layer = replace(layer, thresholds=np.rint(thresholds))

    both = np.hstack([frames, scores])
    spread = np.linalg.qr(both - both.mean(0))[1] / math.sqrt(len(both))
    noise = random.standard_normal((_COPIED_TRIALS, len(spread))) @ spread
    near = both[random.integers(len(both), size=_COPIED_TRIALS)]
    near += noise * random.random((_COPIED_TRIALS, 1))
    bits = layer(levels(near[:, :_LEVELS])).astype(float)
    gram = bits.T @ bits + _RIDGE * np.eye(layer.units)
    weights = np.linalg.solve(gram, bits.T @ near[:, _LEVELS:]).T

    # A weight's last bit is one update. The fraction bits bring the scores near the logits.
    deviation = float((scores - scores.mean(0)).std()) or 1.0
    step = _RATE * deviation / max(layer(levels(frames)).sum(1).mean(), 1)
    fraction = int(np.clip(round(-math.log2(step)), 0, 15))
    margin = round(_MARGIN * deviation / step) * 2.0**-fraction
    settings = replace(_SETTINGS, fraction_bits=fraction, eta=2.0**-fraction, margin=margin)
    readout = Readout(settings, len(weights), layer.units)
    whole = np.rint(weights / step).clip(-settings.limit, settings.limit).astype(int)
    average = whole << settings.average_shift
    readout.restore({"weights": whole, "average": average, "learned": np.array(len(frames))})
    return Elm(seed, levels, replace(layer, settings=settings), readout)
