"""L-infinity attacks: a probe of the model and a step rule, repeated from several starts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real

import numpy as np

from orbitalc.analysis.logits import logits_graph
from orbitalc.errors import CheckError, InputError
from orbitalc.graph import Array, Graph
from orbitalc.passes.rewrites import rewritten
from orbitalc.robustness.engine import Engine
from orbitalc.robustness.probe import probe_graph
from orbitalc.robustness.steps import apgd_graph, fab_graph, pgd_graph, start_graph
from orbitalc.routine import Routine

DEFAULT_EPS = 0.005
# TRADES starts near the trial, because the divergence has no gradient at it.
_DIVERGENCE_NOISE = 0.35
_NEVER, _LARGEST_SEED = 1e30, 2**32 - 1
_FINEST_EPS, _SAMPLED_TRIALS = 2.0**-21, 3


@dataclass(frozen=True)
class _Method:
    """`numbers` gives a rule's first state from eps and the steps.

    A `targeted` method runs once for each rival class, and makes its first start at the trial.
    """

    rule: Callable[[int], Graph]
    numbers: Callable[[float, int], Mapping[str, float]]
    targeted: bool = False
    scaled: bool = False
    probes_per_step: int = 1


def _apgd_numbers(eps: float, steps: int) -> dict[str, float]:
    shares = {"period": 0.22, "shortening": 0.03, "shortest": 0.06}
    return {
        **{name: max(int(share * steps), 1) for name, share in shares.items()},
        **dict.fromkeys(("last_loss", "peak", "peak_to_beat"), -_NEVER),
        "step": 2 * eps,
        "momentum": 0,
        "rises": 0,
        "waited": -1,
    }


METHODS = {
    # A few steps must still be able to cross the ball.
    "pgd": _Method(pgd_graph, lambda eps, n: {"step": eps * max(1 / 4, 2.5 / n), "decay": 1}),
    "margin": _Method(
        pgd_graph, lambda eps, n: {"step": 2 * eps, "decay": 8 ** (-1 / n)}, targeted=True
    ),
    "apgd-ce": _Method(apgd_graph, _apgd_numbers),
    "apgd-dlr": _Method(apgd_graph, _apgd_numbers, scaled=True),
    "fab": _Method(
        fab_graph, lambda eps, n: {"retreated": -1, "shrink": 1}, targeted=True, probes_per_step=2
    ),
}


@dataclass(frozen=True)
class Attack:
    """`rivals` limits a targeted method to that many of the likeliest wrong classes."""

    method: str
    steps: int = 20
    restarts: int = 1
    rivals: int | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            choices = ", ".join(METHODS)
            raise InputError(f"there is no attack {self.method!r}; choose from {choices}")
        rivals = 1 if self.rivals is None else self.rivals
        for name, count in (("steps", self.steps), ("restarts", self.restarts), ("rivals", rivals)):
            if not isinstance(count, Integral) or count < 1:
                raise InputError(f"{name} must be a whole number from 1, not {count!r}")

    @property
    def name(self) -> str:
        return f"{self.method}-{self.steps}" + f"x{self.restarts}" * (self.restarts > 1)

    def __call__(
        self, attacker: Attacker, trials: Array, labels: Array, eps: float, seed: int, stop: bool
    ) -> Found:
        return attacker.run(self, trials, labels, eps, seed, stop)


@dataclass(frozen=True)
class Found:
    """For each trial, the point in the ball with the lowest margin. Below 0, it is wrong."""

    points: Array
    margins: Array


class Attacker:
    """Attacks a classifier at its logits. Making one for new weights reuses the machine code."""

    def __init__(self, graph: Graph, threads: int | None = None, device: str | None = None) -> None:
        self.engine = Engine.choose(threads, device)
        self.model = rewritten(logits_graph(graph))
        self._size, self.classes = graph.input.size, self.model.outputs[0].size

    @cached_property
    def _probe(self) -> Graph:
        return probe_graph(self.model)

    def logits(self, trials: Array) -> Array:
        anything = np.ones(self.classes)
        (logits,) = self.engine.run(
            Routine((self._probe,)),
            ["logits"],
            point=trials,
            truth=anything,
            rivals=anything,
            scaled=-1,
        )
        return logits

    def projected(self, trials: Array, offsets: Array, eps: float) -> Array:
        routine = Routine((start_graph(self._size),))
        (points,) = self.engine.run(routine, ["point"], origin=trials, offset=offsets, eps=eps)
        return points.reshape(trials.shape)

    def run(
        self,
        attack: Attack,
        trials: Array,
        labels: Array,
        eps: float,
        seed: int = 0,
        stop: bool = False,
    ) -> Found:
        """With `stop`, a trial leaves at its first misclassified point, and stalled starts end.

        A trial's result depends on the seed, and not on the other trials or the threads.
        """
        method, eps = METHODS[attack.method], checked_eps(eps)
        body = self._probe, method.rule(self._size)
        routine = Routine(
            (start_graph(self._size),), body, method.probes_per_step * attack.steps + 1
        )
        numbers = {
            **method.numbers(eps, attack.steps),
            "eps": eps,
            "scaled": 1 if method.scaled else -1,
            "enough": 0 if stop else -_NEVER,
            "left": routine.repeats,
            "pace": 0,
            "last_margin": _NEVER,
        }
        truth = np.eye(self.classes)[labels]
        points: Array = trials.reshape(len(trials), self._size)
        margins = np.full(len(trials), _NEVER)
        for offset, rivals in self._starts(attack, trials, truth, eps, seed):
            rows = np.flatnonzero(margins >= 0) if stop and (margins < 0).any() else slice(None)
            origins = trials[rows]
            found, lowest = self.engine.run(
                routine,
                ["found", "lowest"],
                **numbers,
                **dict.fromkeys(("origin", "previous", "peak_point", "peak_gradient"), origins),
                found=points[rows],
                lowest=margins[rows],
                offset=offset,
                truth=truth[rows],
                rivals=rivals[rows],
            )
            if isinstance(rows, slice):
                points = found
            else:
                points[rows] = found
            margins[rows] = lowest[:, 0]
        points = points.reshape(trials.shape)
        require_inside(points, trials, eps, attack.name)
        return Found(points, margins)

    def _starts(
        self, attack: Attack, trials: Array, truth: Array, eps: float, seed: int
    ) -> Iterator[tuple[Array, Array]]:
        """The offset that all trials start at, and each one's rivals."""
        targeted, choices = METHODS[attack.method].targeted, [1 - 2 * truth]
        if targeted and self.classes > 2:
            order = np.argsort(np.where(truth, np.inf, -self.logits(trials)), kind="stable")
            choices = [
                2 * np.eye(self.classes)[rival] - 1 for rival in order.T[:-1][: attack.rivals]
            ]
        random = np.random.default_rng([checked_seed(seed), list(METHODS).index(attack.method)])
        for restart in range(attack.restarts):
            reach = eps * (restart > 0) / 2 if targeted else eps
            offset = random.uniform(-reach, reach, self._size)
            yield from ((offset, rivals) for rivals in choices)

    def diverge(self, trials: Array, eps: float, steps: int, step_size: float, seed: int) -> Array:
        """Points in the ball whose class distribution is far from the trial's, as TRADES wants."""
        logits = self.logits(trials)
        weights = np.exp(logits - logits.max(1, keepdims=True))
        body = self._probe, pgd_graph(self._size, recording=False)
        (points,) = self.engine.run(
            Routine((start_graph(self._size),), body, steps),
            ["point"],
            origin=trials,
            offset=np.random.default_rng(seed).uniform(-eps, eps, self._size) * _DIVERGENCE_NOISE,
            truth=weights / weights.sum(1, keepdims=True),
            rivals=np.ones(self.classes),
            scaled=-1,
            eps=checked_eps(eps),
            step=step_size,
            decay=1,
        )
        return points.reshape(trials.shape)


def margins_of(logits: Array, labels: Array) -> Array:
    """How far each trial's own logit leads the best other."""
    own = np.eye(logits.shape[1], dtype=bool)[labels]
    return logits[own] - np.where(own, -np.inf, logits).max(1)


def checked_eps(eps: float) -> float:
    if not isinstance(eps, Real) or not 0 <= eps < math.sqrt(_NEVER):
        raise InputError(f"eps must be a finite number from 0, not {eps!r}")
    return float(eps)


def require_resolved(trials: Array, eps: float) -> None:
    """On a large offset, float32 has no point near a trial but the trial itself."""
    size = float(np.median(np.abs(trials[:_SAMPLED_TRIALS])))
    if 0 < eps < size * _FINEST_EPS:
        raise InputError(
            f"eps {eps:g} is lost in rounding beside samples of about {size:.3g}; it is in the "
            "units of the model's input, so remove the offset or choose a larger eps"
        )


def checked_seed(seed: int) -> int:
    if not isinstance(seed, Integral) or not 0 <= seed <= _LARGEST_SEED:
        raise InputError(f"the seed must be a whole number from 0 to {_LARGEST_SEED}, not {seed!r}")
    return seed


def require_inside(points: Array, trials: Array, eps: float, attack: str) -> None:
    for index, (point, trial) in enumerate(zip(points, trials, strict=True)):
        gaps = np.subtract(point, trial, dtype=float)
        if not (distance := max(gaps.max(), -gaps.min())) <= eps:
            raise CheckError(f"{attack} moved trial {index} by {distance:.9g}, and eps is {eps:g}")
