"""Times an epoch of TRADES with the paper's settings, beside plain PyTorch.

python -m benchmarks.training_trades_speed
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.training_plain import PlainModel
from benchmarks.training_speed import CLASSES, SHAPE
from orbitalc.robustness.attacks import DEFAULT_EPS
from orbitalc.training import RECIPES
from orbitalc.training.architectures import published
from orbitalc.training.loop import Lesson, Stepper
from orbitalc.training.objectives import cross_entropy
from orbitalc.training.trades import with_trades

TRIALS, ROUNDS = 230, 3


def main() -> None:
    """The contenders take turns, so they share any noise. A first step of each goes untimed."""
    torch.set_num_threads(1)
    recipe, graph = (
        RECIPES["paper"],
        published("eegnet", SHAPE, CLASSES, np.random.default_rng(0)).graph,
    )
    lesson = with_trades(Lesson(recipe.recovery, cross_entropy()), recipe.trades, DEFAULT_EPS, 0)
    plain = partial(partial, PlainModel.trades_step, trades=recipe.trades, eps=DEFAULT_EPS)
    steps: dict[str, Callable[[torch.Tensor, torch.Tensor], object]] = {
        "plain": plain(PlainModel("eegnet", graph, channels_last=False)),
        "plain, channels-last": plain(PlainModel("eegnet", graph)),
        "orbitalc": Stepper(graph, lesson, total_steps=1).step,
    }
    trials, labels = torch.randn(TRIALS, *SHAPE), torch.arange(TRIALS) % CLASSES
    batches = list(zip(*(x.split(recipe.recovery.batch) for x in (trials, labels)), strict=True))
    times: dict[str, list[float]] = {name: [] for name in steps}
    for step in steps.values():
        step(trials[:2], labels[:2])
    for _ in range(ROUNDS):
        for name, step in steps.items():
            start = time.process_time()
            for batch in batches:
                step(*batch)
            times[name].append(time.process_time() - start)
    medians = {name: statistics.median(values) for name, values in times.items()}
    listed = "; ".join(f"{name} {median:.2f}" for name, median in medians.items())
    ours = medians.pop("orbitalc")
    print(f"eegnet, CPU seconds per epoch: {listed}; {min(medians.values()) / ours:.1f}x faster")


if __name__ == "__main__":
    main()
