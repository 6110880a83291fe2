"""Decides each trial as cheaply as it can: by a certificate, a quick attack, or the full suite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from orbitalc.analysis.logits import logits_graph
from orbitalc.data.rows import rows_of
from orbitalc.equivalence import compare, first_outputs, graph_model, rewrite_tolerance
from orbitalc.errors import CheckError, InputError
from orbitalc.graph import Array, Graph
from orbitalc.robustness.attacks import (
    Attack,
    Attacker,
    Found,
    checked_eps,
    margins_of,
    require_resolved,
)
from orbitalc.robustness.certificates import Certificates, certify
from orbitalc.robustness.transfer import QUANTIZED, transfer_attacks

# It runs to its end on every trial, so that all worst margins can be compared.
SURVEY = Attack("margin", steps=5, rivals=3)
SUITE = (
    Attack("pgd", steps=20),
    Attack("margin", steps=20),
    Attack("apgd-dlr", steps=100),
    Attack("apgd-ce", steps=100),
    Attack("fab", steps=20, rivals=9),
    Attack("pgd", steps=100, restarts=10),
)
_CHECKED_TRIALS, _TRIALS_AT_ONCE = 3, 64

# The class that the model under judgement gives each trial.
Classifier = Callable[[Array], Array]
# Called with a stage's name, the trials that it has done, and their total.
Progress = Callable[[str, int, int], None]


class Adversary(Protocol):
    """Anything that can join the union. With `stop`, any misclassified point will do."""

    @property
    def name(self) -> str: ...

    def __call__(
        self, attacker: Attacker, trials: Array, labels: Array, eps: float, seed: int, stop: bool
    ) -> Found: ...


@dataclass(frozen=True, eq=False)
class Outcome:
    """Which trials one attack was tried on, and which it broke."""

    name: str
    tried: Array
    broken: Array


@dataclass(frozen=True, eq=False)
class Verdicts:
    """One entry for each trial. `robust` is right when clean and under every attack.

    `margins` are the lowest that any attack reached.
    """

    answers: Array
    clean: Array
    robust: Array
    clean_margins: Array
    margins: Array
    certificates: Certificates
    outcomes: tuple[Outcome, ...]
    broken_earlier: Array  # in a sweep, at a smaller eps

    @property
    def certified(self) -> Array | None:
        bounds = self.certificates.margins
        return None if bounds is None else (bounds > 0) & self.robust


@dataclass(frozen=True)
class Assessor:
    """`classify` has the last word on every trial and adversarial point.

    `uncertifiable` is the reason, if any, why `attacker.model`'s bounds do not hold for it.
    """

    attacker: Attacker
    classify: Classifier
    suite: Sequence[Adversary] = SUITE
    exhaustive: bool = False
    uncertifiable: str | None = None
    progress: Progress | None = field(default=None, repr=False)

    def sweep(
        self, trials: Array, labels: Array, radii: Sequence[float], seed: int = 0
    ) -> dict[float, Verdicts]:
        """A point that breaks a trial lies in every larger ball too, and counts there."""
        for eps in radii:
            require_resolved(trials, checked_eps(eps))
        answers = self.classify(trials)
        clean_margins = margins_of(self.attacker.logits(trials), labels)
        if (bad := np.flatnonzero(~np.isfinite(clean_margins))).size:
            raise InputError(f"the model gives NaN for trial {bad[0]}; check that trial's scale")
        clean, nothing = answers == labels, Certificates(None, None)
        last = Verdicts(answers, clean, clean, clean_margins, clean_margins, nothing, (), ~clean)
        return {
            eps: (last := self._widened(last, trials, labels, eps, seed))
            for eps in sorted(map(float, radii))
        }

    def _widened(
        self, last: Verdicts, trials: Array, labels: Array, eps: float, seed: int
    ) -> Verdicts:
        clean, robust, margins = last.clean, last.robust.copy(), last.margins.astype(float)
        certificates, outcomes = self._certify(trials, labels, eps, robust), []
        proven = np.zeros_like(clean) if certificates.margins is None else certificates.margins > 0
        for attack in (SURVEY, *self.suite):
            everywhere = self.exhaustive or attack is SURVEY
            tried = np.ones_like(clean) if everywhere else robust & ~proven
            broken, rows = np.zeros_like(clean), np.flatnonzero(tried)
            for start in range(0, len(rows), _TRIALS_AT_ONCE):
                some = rows[start : start + _TRIALS_AT_ONCE]
                lowest, broken[some] = self._attempt(
                    attack, trials[some], labels[some], clean[some], eps, seed, not everywhere
                )
                margins[some] = np.fmin(margins[some], lowest)
                if self.progress:
                    self.progress(attack.name, start + len(some), len(rows))
            robust &= ~broken
            outcomes.append(Outcome(attack.name, tried, broken))
        if (wrong := np.flatnonzero(proven & (margins < 0))).size:
            raise CheckError(f"trial {wrong[0]} was certified, and yet an attack broke it")
        return replace(
            last,
            robust=robust,
            margins=margins,
            certificates=certificates,
            outcomes=tuple(outcomes),
            broken_earlier=clean & ~last.robust,
        )

    def _certify(self, trials: Array, labels: Array, eps: float, standing: Array) -> Certificates:
        """A trial that is already lost needs no bound, and gets minus infinity."""
        if self.uncertifiable:
            return Certificates(None, self.uncertifiable)
        if self.progress:
            self.progress("certificates", 0, len(trials))
        model, threads = self.attacker.model, self.attacker.engine.threads
        some = certify(model, rows_of(trials, standing), labels[standing], eps, threads)
        if some.margins is None:
            return some
        margins = np.full(len(trials), -np.inf)
        margins[standing] = some.margins
        return Certificates(margins, some.reason)

    def _attempt(
        self,
        attack: Adversary,
        trials: Array,
        labels: Array,
        clean: Array,
        eps: float,
        seed: int,
        stop: bool,
    ) -> tuple[Array, Array]:
        """The lowest margins, and which of the `clean` trials are now misclassified."""
        found = attack(self.attacker, trials, labels, eps, seed, stop)
        margins, broken = found.margins, np.zeros_like(clean)
        # A model that rounds more coarsely than ours may fail where our margin is still positive.
        suspects = clean & ((margins <= 0) | bool(self.uncertifiable))
        if suspects.any():
            broken[suspects] = self.classify(found.points[suspects]) != labels[suspects]
        if stop and (disputed := clean & (margins < 0) & ~broken).any():
            again = trials[disputed], labels[disputed], clean[disputed]
            margins[disputed], broken[disputed] = self._attempt(attack, *again, eps, seed, False)
        return margins, broken


def checked_attacker(
    graph: Graph, trials: Array, threads: int | None, device: str | None
) -> Attacker:
    """An attacker whose rewritten, compiled model has been compared with the graph."""
    attacker, some = Attacker(graph, threads, device), trials[:_CHECKED_TRIALS]
    expected = graph_model(logits_graph(graph))(some)
    check = compare(expected, lambda x: [attacker.logits(x)], some, rewrite_tolerance(graph))
    check.require("the attacked model")
    return attacker


def assess(
    graph: Graph,
    trials: Array,
    labels: Array,
    eps: float,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
) -> Verdicts:
    """The default assessment of a graph, judged by ONNX Runtime."""
    reference = graph_model(logits_graph(graph))
    attacker = checked_attacker(graph, trials, threads, device)
    transfers = transfer_attacks(graph, None, threads, device)
    assessor = Assessor(
        attacker,
        lambda some: first_outputs(reference, some).argmax(1),
        (*SUITE, *transfers),
        uncertifiable=QUANTIZED if transfers else None,
    )
    return assessor.sweep(trials, labels, [eps], seed)[eps]
