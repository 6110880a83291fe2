"""Recognises trials by their content, whatever their order, unit or number type."""

from __future__ import annotations

import hashlib

import numpy as np

from orbitalc.data.batch import Array

FINGERPRINT_BYTES, DIGEST = 32, np.dtype("<u8")
_STEPS_PER_DEVIATION = 24
# Storing a trial again moves its fingerprint by far less than the first share of its length, and
# filtering it again by up to the second.
_STORED, _FILTERED = 0.06, 0.4
# Trials with a strong shared response lie close together, so a match must be clearly closer still.
_OF_NEAREST = 0.55
_GOLDEN = (5**0.5 - 1) / 2


def fingerprints(inputs: Array) -> Array:
    """For each network input, a few scattered samples, each standardized within its electrode."""
    time_axis = 1 + int(np.argmax(inputs.shape[1:]))
    prints = np.zeros((len(inputs), FINGERPRINT_BYTES), np.int8)
    places = np.arange(FINGERPRINT_BYTES)
    for number, trial in enumerate(np.moveaxis(inputs, time_axis, -1)):
        rows = trial.reshape(-1, trial.shape[-1])
        chosen = rows[places * len(rows) // FINGERPRINT_BYTES].astype(np.float64)
        # Filters that ran on a whole recording and on one trial differ near the ends.
        margin = chosen.shape[1] // 5
        middle = chosen[:, margin : chosen.shape[1] - margin]
        samples = middle[places, (places * _GOLDEN % 1 * middle.shape[1]).astype(int)]
        scores = (samples - middle.mean(1)) / np.maximum(middle.std(1), np.finfo(float).tiny)
        prints[number] = np.clip(np.rint(scores * _STEPS_PER_DEVIATION), -127, 127)
    return prints


def among(prints: Array, known: Array) -> Array:
    """For each fingerprint, whether `known` holds the same trial."""
    others = known.astype(np.float32)
    lengths = np.square(others).sum(1)

    def squared_distances(one: Array) -> Array:
        return lengths - 2 * (others @ one) + one @ one

    # The smallest distance from a known trial is to itself.
    nearest = [np.partition(np.append(squared_distances(x), [np.inf]), 1)[1] for x in others]
    limits = np.clip(
        _OF_NEAREST**2 * np.array(nearest), _STORED**2 * lengths, _FILTERED**2 * lengths
    )
    return np.array(
        [(squared_distances(x) <= limits).any() for x in prints.astype(np.float32)], bool
    )


def digests(inputs: Array) -> Array:
    """For images, most of whose scattered samples are background. Only an exact copy matches."""
    hashes = (hashlib.sha256(frame.astype("<f4").tobytes()).digest()[:8] for frame in inputs)
    return np.frombuffer(b"".join(hashes), DIGEST)


def no_fingerprints() -> Array:
    return np.zeros((0, FINGERPRINT_BYTES), np.int8)
