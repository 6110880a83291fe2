"""TRADES (Zhang et al., 2019): a model should give a trial's answer in all of the ball around it.

The attacks run as compiled code on a copy of the network's weights, in inference mode.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.robustness import Attack, Attacker
from orbitalc.training.examples import Examples
from orbitalc.training.loop import Lesson
from orbitalc.training.network import Network
from orbitalc.training.objectives import divergence
from orbitalc.training.recipes import Trades

with needs_train_extra():
    import torch
    from torch import Tensor

_SEEDS = 2**32


class _Attackers:
    """Making an attacker costs about as much as a step, so each serves `lifetime` steps."""

    def __init__(self, lifetime: int) -> None:
        self.lifetime = lifetime
        self.latest: dict[Network, Attacker] = {}
        self.uses: Counter[Network] = Counter()

    def fresh(self, network: Network) -> Attacker:
        self.latest[network] = Attacker(network.trained_graph(), torch.get_num_threads())
        self.uses[network] = 0
        return self.latest[network]

    def recent(self, network: Network) -> Attacker:
        if network not in self.latest or self.uses[network] == self.lifetime:
            self.fresh(network)
        self.uses[network] += 1
        return self.latest[network]


def with_trades(lesson: Lesson, trades: Trades, eps: float, seed: int) -> Lesson:
    """Adds the TRADES term, and judges each epoch on the validation trials clean and attacked."""
    attackers, random = _Attackers(trades.refresh), np.random.default_rng([seed, 3])

    def penalty(network: Network, trials: Tensor, logits: Tensor) -> Tensor:
        search = eps, trades.steps, trades.step_share * eps, int(random.integers(_SEEDS))
        points = attackers.recent(network).diverge(trials.numpy(), *search)
        return trades.beta * divergence(logits, network(torch.from_numpy(points)))

    def judge(network: Network, examples: Examples) -> tuple[float, float]:
        attack = Attack("pgd", trades.steps)
        found = attackers.fresh(network).run(attack, examples.trials, examples.labels, eps, seed)
        clean_loss, accuracy = lesson.judge(network, examples)
        attacked_loss, _ = lesson.judge(network, Examples(found.points, examples.labels))
        return (clean_loss + attacked_loss) / 2, accuracy

    return replace(lesson, penalty=penalty, judge=judge)
