"""Other read-outs for an SPLR-ELM's hidden bits. Each returns weights of units x classes."""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas, cho_factor, cho_solve

from orbitalc.graph import Array

RIDGE = 300.0
_TIME_STEPS, _LEAK, _SPIKE_RATE, _PACE = 4, 0.5, 0.8, 0.1


def closed_form(hidden: Array, targets: Array) -> Array:
    """The ELM of Huang et al. (2006), with a ridge."""
    hidden = hidden.astype(float)
    gram = hidden.T @ hidden + RIDGE * np.eye(hidden.shape[1])
    return cho_solve(cho_factor(gram), hidden.T @ targets)


def os_elm(hidden: Array, targets: Array, chunk: int = 1) -> Array:
    """Recursive least squares (Liang et al., 2006), on one triangle and in place."""
    units = hidden.shape[1]
    inverse = np.asfortranarray(np.eye(units, dtype=np.float32) / RIDGE)
    weights = np.zeros((units, targets.shape[1]), np.float32)
    for start in range(0, len(hidden), chunk):
        x = hidden[start : start + chunk].astype(np.float32)
        gain = blas.ssymv(1, inverse, x[0])[:, None] if chunk == 1 else blas.ssymm(1, inverse, x.T)
        root = np.linalg.inv(np.linalg.cholesky(np.eye(len(x), dtype=np.float32) + x @ gain))
        gain = gain @ root.T
        weights += gain @ (root @ (targets[start : start + chunk] - x @ weights))
        if chunk == 1:
            blas.ssyr(-1, gain[:, 0], a=inverse, overwrite_a=True)
        else:
            blas.ssyrk(-1, gain, 1, inverse, overwrite_c=True)
    return weights


def predictive_rule(hidden: Array, targets: Array, epochs: int = 1, seed: int = 0) -> Array:
    """Each frame is a few steps of spikes into leaky outputs, which should predict its class.

    At each step a weight moves by its output's error times its input's eligibility trace.
    """
    random = np.random.default_rng(seed)
    weights = np.zeros((targets.shape[1], hidden.shape[1]), np.float32)
    for row in np.concatenate([random.permutation(len(hidden)) for _ in range(epochs)]):
        potential, trace = np.zeros(len(weights), np.float32), np.zeros(hidden.shape[1], np.float32)
        draws = random.random((_TIME_STEPS, hidden.shape[1]), np.float32)
        for spikes in (hidden[row] & (draws < _SPIKE_RATE)).astype(np.float32):
            potential, trace = _LEAK * potential + weights @ spikes, _LEAK * trace + spikes
            weights += np.outer((targets[row] - potential) * (_PACE / (trace @ trace + 1)), trace)
    return weights.T
