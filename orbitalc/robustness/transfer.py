"""Attacks a quantized model with the points that fool it in float.

A straight-through gradient only approximates a staircase, so neither attack covers the other.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from orbitalc.graph import Array, Graph
from orbitalc.ops.quantization import is_quantized
from orbitalc.passes.insert_qdq import without_quantizers
from orbitalc.robustness.attacks import Attack, Attacker, Found, margins_of

if TYPE_CHECKING:  # the assessment imports this module
    from orbitalc.robustness.assessment import Adversary

QUANTIZED = "The model is quantized, and a certificate for its float form does not hold for it."
_ATTACKS = Attack("margin", steps=20), Attack("apgd-ce", steps=100)


@dataclass(frozen=True)
class Transfer:
    attack: Attack
    surrogate: Attacker

    @property
    def name(self) -> str:
        return f"transfer-{self.attack.name}"

    def __call__(
        self, attacker: Attacker, trials: Array, labels: Array, eps: float, seed: int, stop: bool
    ) -> Found:
        """It never stops early, since a point just past one boundary may miss the other."""
        points = self.surrogate.run(self.attack, trials, labels, eps, seed).points
        return Found(points, margins_of(attacker.logits(points), labels))


def transfer_attacks(
    graph: Graph, original: Graph | None, threads: int | None, device: str | None
) -> list[Adversary]:
    """None for a float model. Where its `original` is unknown, its own weights stand in."""
    if not is_quantized(graph):
        return []
    attacker = Attacker(without_quantizers(original or graph), threads, device)
    return [Transfer(attack, attacker) for attack in _ATTACKS]
