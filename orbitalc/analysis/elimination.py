"""Orders filters by backward elimination, in a linear regression of the model's answers."""

from __future__ import annotations

import numpy as np

from orbitalc.graph import Array

_TRIALS_PER_SIGNAL, _LEAST_EXPLAINED = 3, 0.8
# On the correlations, so that twins and dead filters leave the regression solvable.
_RIDGE = 1e-3


def elimination_order(filters: Array, owners: Array, levels: Array, answers: Array) -> Array | None:
    """`filters`, from the one that the others replace best. None if the regression is a poor guide.

    `levels` is trials x signals, and `owners` has a row of the filters that each signal needs.
    """
    trials, signals = levels.shape
    if trials < _TRIALS_PER_SIGNAL * signals:
        return None
    tiny = np.finfo(float).tiny
    levels, answers = levels - levels.mean(0), answers - answers.mean(0, dtype=float)
    levels /= np.linalg.norm(levels, axis=0) + tiny
    products = levels.T @ levels + _RIDGE * np.eye(signals)
    reach = levels.T @ answers / (np.linalg.norm(answers) + tiny)

    def explained(removed: list[int]) -> float:
        left = ~np.isin(owners, removed).any(1)
        return float((reach[left] * np.linalg.solve(products[left][:, left], reach[left])).sum())

    if not explained([]) >= _LEAST_EXPLAINED:
        return None
    order: list[int] = []
    while waiting := [one for one in filters.tolist() if one not in order]:
        order.append(max(waiting, key=lambda one: explained([*order, one])))
    return np.array(order)
