"""Small random SPLR-ELMs, and the model written out plainly in Python's integers."""

import itertools
import shutil

import numpy as np
import pytest

from orbitalc.splr.model import Elm
from orbitalc.splr.settings import Settings


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"install {' and '.join(missing)}")


def examples(shape, classes, count=200, seed=0):
    """Bytes around one pattern for each class."""
    random = np.random.default_rng(seed)
    labels = random.permutation(count) % classes
    frames = random.uniform(0, 255, (classes, *shape))[labels] + random.normal(
        0, 70, (count, *shape)
    )
    return frames.clip(0, 255).astype(np.uint8), labels


def random_elm(seed):
    """An untrained model of odd sizes, often with weights that saturate, and its examples."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    hidden, step = ("dense", "conv")[seed % 2], pick(1, 1, 3)
    shape = pick((1,), (16,), (37,), (5, 9))
    if hidden == "conv":
        shape = pick((9, 9), (7, 19), (8, 11, 3), (2, 12, 10))
    settings = Settings(
        hidden,
        units=pick(1, 7, 33, 70),
        hidden_bits=pick(1, 1, 7, 9),
        filters=pick(1, 3, 5),
        window=pick(3, 3, 4),
        taps=pick(2, 4, 6),
        pool=pick(1, 2, 3),
        density=0.2,
        input_bits=pick(1, 4, 8),
        weight_bits=pick(3, 5, 16),
        fraction_bits=0,
        eta=step,
        clip=pick(3, 5, 1000),
        margin=pick(0, 1, 20, 30_000),
        average_shift=pick(0, 1, 4),
        average_period=pick(1, 4, 64),
    )
    classes = pick(2, 3, 4, 11)
    frames, labels = examples(shape, classes, seed=seed)
    return Elm.start(settings, frames, classes, seed), frames, labels


def plain_bits(elm, frame):
    settings, layer = elm.settings, elm.layer
    levels = frame.astype(int) >> (8 - settings.input_bits)
    if settings.hidden == "conv":
        return _plain_conv(layer, levels)
    width, stream = settings.hidden_bits, layer.pattern.tolist()
    while len(stream) < levels.size * settings.units * width:
        stream.append(stream[-127] ^ stream[-64])
    sums = [0] * settings.units
    for at, (level, unit) in enumerate(itertools.product(levels.flat, range(settings.units))):
        field = sum(bit << place for place, bit in enumerate(stream[at * width : (at + 1) * width]))
        weight = 1 - 2 * field if width == 1 else field - (field >> (width - 1) << width)
        sums[unit] += level * weight
    return [total >= threshold for total, threshold in zip(sums, layer.thresholds, strict=True)]


def _plain_conv(layer, levels):
    image = np.moveaxis(levels, 0, -1) if levels.shape[0] == 2 else np.atleast_3d(levels)
    window, pool, half = layer.settings.window, layer.settings.pool, layer.settings.taps // 2

    def response(row, column, places):
        taps = image[row : row + window, column : column + window].ravel()[places]
        return taps[:half].sum() - taps[half:].sum()

    tops, lefts = (range(0, size - window - pool + 2, pool) for size in image.shape[:2])
    return [
        any(response(top + y, left + x, places) >= threshold for y, x in np.ndindex(pool, pool))
        for top, left in itertools.product(tops, lefts)
        for places, threshold in zip(layer.pattern, layer.thresholds, strict=True)
    ]


def plain_learning(settings, hidden, labels, classes):
    """The answers, the weights and their average."""
    limit = min(round(settings.clip), 2 ** (settings.weight_bits - 1) - 1)
    weights, average = np.zeros((2, classes, hidden.shape[1]), int)
    answers, shift, period = [], settings.average_shift, 1
    for count, (bits, label) in enumerate(zip(hidden.astype(int), labels, strict=True), 1):
        scores = weights @ bits
        answers.append(scores.argmax())
        rival = max((c for c in range(classes) if c != label), key=scores.__getitem__)
        if answers[-1] != label or scores[label] - scores[rival] < settings.margin:
            weights[label] += round(settings.eta) * bits
            weights[rival] -= round(settings.eta) * bits
            weights = weights.clip(-limit, limit)
        if count == period << (shift + 2) and period < settings.average_period:
            period *= 2
        if not shift or not count % period:
            average += weights - (average >> shift)
    return answers, weights, average
