"""Times a training step beside plain PyTorch, and shows how a run grows with its trials.

python -m benchmarks.training_speed
"""

from __future__ import annotations

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from benchmarks.training_plain import PlainModel
from orbitalc.training import ARCHITECTURES, RECIPES, train_decoder
from orbitalc.training.architectures import published
from orbitalc.training.loop import Lesson, Stepper
from orbitalc.training.objectives import cross_entropy

SHAPE, CLASSES, SFREQ = (22, 1125), 4, 250.0
ROUNDS, TRIAL_COUNTS, EPOCHS = 7, (288, 2880), 5


def compare_steps(architecture: str) -> None:
    """Forward, backward, Adam and max-norm. The contenders take turns, so they share any noise."""
    schedule = RECIPES["paper"].training
    stack = published(architecture, SHAPE, CLASSES, np.random.default_rng(0))
    lesson = Lesson(schedule, cross_entropy(), handling=stack.handling)
    steps: dict[str, Callable[[torch.Tensor, torch.Tensor], object]] = {
        "plain": PlainModel(architecture, stack.graph, channels_last=False).step,
        "plain, channels-last": PlainModel(architecture, stack.graph).step,
        "orbitalc": Stepper(stack.graph, lesson, total_steps=1).step,
    }
    trials, labels = torch.randn(schedule.batch, *SHAPE), torch.arange(schedule.batch) % CLASSES
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            step(trials, labels)  # refills the caches that the last contender emptied
            start = time.perf_counter()
            step(trials, labels)
            times[name].append((time.perf_counter() - start) / len(trials) * 1e3)
    medians = {name: statistics.median(values) for name, values in times.items()}
    listed = "; ".join(f"{name} {median:.2f}" for name, median in medians.items())
    ours = medians.pop("orbitalc")
    print(f"{architecture}, ms per trial: {listed}; {min(medians.values()) / ours:.1f}x faster")


def whole_run(count: int) -> tuple[float, float]:
    """Seconds, and the peak memory of this process in MB, for the default recipe."""
    torch.set_num_threads(1)
    recipe = RECIPES["default"]
    recipe = replace(recipe, training=replace(recipe.training, epochs=EPOCHS))
    trials = np.random.default_rng(0).standard_normal((count, *SHAPE), np.float32)
    labels = np.arange(count) % CLASSES
    start = time.perf_counter()
    validates = recipe.validation_mask(labels, seed=0)
    train_decoder("eegnet", trials, labels, validates, CLASSES, SFREQ, recipe)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    torch.set_num_threads(1)
    # These go first, because a new process inherits the peak memory of its parent.
    for count in TRIAL_COUNTS:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, megabytes = pool.apply(whole_run, (count,))
        print(f"eegnet, {EPOCHS} epochs of {count} trials: {seconds:.1f} s, {megabytes:.0f} MB")
    for architecture in ARCHITECTURES:
        compare_steps(architecture)


if __name__ == "__main__":
    main()
