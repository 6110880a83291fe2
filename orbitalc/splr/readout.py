"""The learning rule. The Verilog read-out does exactly this, one frame after another."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from orbitalc.errors import InputError
from orbitalc.graph import FLOAT32, Array
from orbitalc.splr.settings import Settings

COUNT_BITS = 32


class Readout:
    """`weights` learn, and `average` answers. Both are classes x units, in stored units.

    `average` is 2^average_shift times a running mean of the weights, or with no shift, the weights.
    """

    def __init__(self, settings: Settings, classes: int, units: int) -> None:
        self.settings, self.learned = settings, 0
        # Floats hold whole numbers exactly up to here, and unlike integers they have BLAS.
        exact = units * settings.limit * max(2**settings.average_shift, settings.step) < 2**23
        self.weights = np.zeros((classes, units), FLOAT32 if exact else float)
        self._average = np.zeros_like(self.weights)

    @property
    def average(self) -> Array:
        return self._average if self.settings.average_shift else self.weights

    @property
    def state(self) -> dict[str, Array]:
        """All that it has learned."""
        number = np.int32 if self.settings.fixed_point else float
        banks = {"weights": self.weights.astype(number), "average": self.average.astype(number)}
        return banks | {"learned": np.array(self.learned)}

    def restore(self, state: Mapping[str, Array]) -> None:
        limit, scale = self.settings.limit, 2**self.settings.average_shift
        for name, most in (("weights", limit), ("average", (limit + 1) * scale - 1)):
            values = state[name]
            whole = values.dtype.kind == "i" or not self.settings.fixed_point
            if values.shape != self.weights.shape or not (whole and np.abs(values).max() <= most):
                raise InputError(f"the stored {name} do not fit this model")
        self.average[:], self.weights[:] = state["average"], state["weights"]
        self.learned = int(state["learned"]) % 2**COUNT_BITS

    def scores(self, hidden: Array) -> Array:
        return hidden.astype(self.average.dtype) @ self.average.T

    def learn(self, hidden: Array, labels: Array) -> Array:
        """Returns the answer that `weights` gave for each frame, before they learned from it."""
        settings, weights, answers = self.settings, self.weights, []
        step, limit, lead, room = settings.step, settings.limit, settings.lead, 0.0
        moves = hidden.astype(weights.dtype, order="C")
        moves *= step
        for move, label in zip(moves, labels.tolist(), strict=True):
            scores = (weights @ move).tolist()
            own, scores[label] = scores[label], -np.inf
            rival = scores.index(best := max(scores))
            right = (own, rival) > (best, label)
            answers.append(label if right else rival)
            if not right or own - best < lead * step:
                weights[label] += move
                weights[rival] -= move
                # Clipping can wait until a weight could have reached the limit.
                if (room := room - step) < 0:
                    room = limit - float(np.abs(weights.clip(-limit, limit, out=weights)).max())
            self.learned = (self.learned + 1) % 2**COUNT_BITS
            if settings.average_shift and not self.learned % self._period():
                self._blend()
        return np.array(answers, np.int64)

    def _period(self) -> int:
        """It starts short, so that the average never spans more than half of the frames."""
        growing = self.learned >> (self.settings.average_shift + 2)
        return min(1 << growing.bit_length(), self.settings.average_period)

    def _blend(self) -> None:
        leak = self.average * 2.0**-self.settings.average_shift
        self._average += self.weights - (np.floor(leak) if self.settings.fixed_point else leak)
