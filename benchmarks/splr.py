"""Repeats the SPLR-ELM paper's experiments in software, beside our recipes and the baselines.

    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.splr [PART ...]

The parts are one_pass, sets, sweeps, speed and largest. Accuracies are means of three seeds.
"""

from __future__ import annotations

import gzip
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.peers import models_folder, print_heading, print_row
from benchmarks.splr_baselines import closed_form, os_elm, predictive_rule
from orbitalc import InputError, SPLRClassifier
from orbitalc.graph import Array

SEEDS, TRAINING, PAPER_TEST, NOISE = range(3), 5000, 1000, 0.05
# From Debian's dataset-fashion-mnist.
ALL_FASHION = Path("/usr/share/datasets/fashion-mnist")
LARGEST: dict[str, Any] = {"hidden": "conv", "filters": 512, "weight_bits": 8, "margin": 16.0}
SWEEPS = {
    "units": (256, 512, 1024, 1700, 2048, 4096),
    "eta": (0.001, 0.003, 0.01, 0.03, 0.1),
    "clip": (0.1, 0.25, 0.5, 1, 8, 16),
    "weight_bits": (6, 8, 10, 12, 16),
}


@dataclass(frozen=True)
class Frames:
    training: Array
    labels: Array
    test: Array
    test_labels: Array

    @classmethod
    def load(cls, name: str, tested: int | None = None) -> Frames:
        with np.load(models_folder().parent / f"data/vision/{name}.npz") as file:
            training = (file[key][:TRAINING] for key in ("X_train", "y_train"))
            return cls(*training, *(file[key][:tested] for key in ("X_test", "y_test")))

    def noisy(self) -> Frames:
        random = np.random.default_rng(0)
        training, test = (
            (x / 255 + random.normal(0, NOISE, x.shape)).clip(0, 1)
            for x in (self.training, self.test)
        )
        return replace(self, training=training, test=test)

    def skewed(self) -> Frames:
        """The first class keeps all of its training frames, and the last one half."""
        shares = 1 - 0.5 * self.labels / self.labels.max()
        kept = np.random.default_rng(0).random(len(shares)) < shares
        return replace(self, training=self.training[kept], labels=self.labels[kept])

    def fitted(self, seed: int, **settings: Any) -> SPLRClassifier:
        return SPLRClassifier(random_state=seed, **settings).fit(self.training, self.labels)

    def accuracy(self, **settings: Any) -> str:
        return percent(
            [self.fitted(seed, **settings).score(self.test, self.test_labels) for seed in SEEDS]
        )

    def baseline(self, solve: Callable[[Array, Array], Array]) -> str:
        """On the hidden bits of the paper's recipe."""
        scores = []
        for seed in SEEDS:
            model = self.fitted(seed, recipe="paper", epochs=1)
            answers = (bits(model, self.test) @ solve(*self.examples(model))).argmax(1)
            scores.append(np.mean(answers == self.test_labels))
        return percent(scores)

    def examples(self, model: SPLRClassifier) -> tuple[Array, Array]:
        return bits(model, self.training), np.eye(len(model.classes_), dtype="f4")[self.labels]


def bits(model: SPLRClassifier, frames: Array) -> Array:
    return np.concatenate(list(model.elm_.hidden(frames)))


def percent(scores: list[float]) -> str:
    return f"{100 * np.mean(scores):.1f} ± {100 * np.std(scores, ddof=1):.1f}"


def one_pass() -> None:
    sets = [Frames.load("mnist"), Frames.load("fashion_mnist")]
    print_heading("one pass, all test frames", "MNIST", "Fashion-MNIST")
    for settings in ({"recipe": "paper"}, {"hidden": "dense"}, {"hidden": "conv"}):
        print_row(*settings.values(), *(frames.accuracy(epochs=1, **settings) for frames in sets))


def sets() -> None:
    cases = {}
    for name in ("mnist", "fashion_mnist"):
        frames = Frames.load(name, PAPER_TEST)
        cases |= {name: frames, f"{name}, noise": frames.noisy(), f"{name}, skew": frames.skewed()}
    cases |= {name: Frames.load(name) for name in ("cifar10_jpeg", "nmnist_frames")}
    ours = [{"recipe": "paper"}, {"recipe": "paper", "fixed_point": False}, {}, {"hidden": "conv"}]
    solvers = closed_form, partial(os_elm, chunk=100), partial(predictive_rule, epochs=3)
    print_heading("", "paper", "in float", "dense", "conv", "closed form", "OS-ELM", "traces")
    for name, frames in cases.items():
        print_row(name, *(frames.accuracy(**one) for one in ours), *map(frames.baseline, solvers))


def sweeps() -> None:
    frames = Frames.load("mnist", PAPER_TEST)
    print_heading("paper recipe on MNIST", "value", "accuracy")
    for name, values in SWEEPS.items():
        for value in values:
            # As in the paper, a narrower word loses fraction bits first.
            narrowed = {"fraction_bits": max(value - 5, 0)} if name == "weight_bits" else {}
            try:
                print_row(name, value, frames.accuracy(recipe="paper", **narrowed, **{name: value}))
            except InputError as error:
                print_row(name, value, f"refused: {error}")


def speed() -> None:
    """From frames to weights. The others get the hidden layer ready made, and compute its bits."""
    frames = Frames.load("mnist")
    model = frames.fitted(0, epochs=1)
    contenders = {
        "SPLR-ELM, one pass": partial(frames.fitted, 0, epochs=1),
        "OS-ELM, frame by frame": lambda: os_elm(*frames.examples(model)),
        "OS-ELM, in chunks of 100": lambda: os_elm(*frames.examples(model), chunk=100),
        "closed form": lambda: closed_form(*frames.examples(model)),
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for name, work in [*contenders.items()] * 5:
        start = time.perf_counter()
        work()
        times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    print_heading(f"{TRAINING:,} frames, one thread", "seconds", "ratio")
    for name, seconds in medians.items():
        print_row(name, f"{seconds:.2f}", f"{seconds / next(iter(medians.values())):.1f}x")


def largest() -> None:
    def idx(name: str, header: int) -> Array:
        return np.frombuffer(gzip.decompress((ALL_FASHION / name).read_bytes())[header:], np.uint8)

    print_heading("512 filters", "training frames", "accuracy")
    print_row("MNIST", TRAINING, Frames.load("mnist").accuracy(**LARGEST))
    if ALL_FASHION.is_dir():
        parts = [
            (
                idx(f"{x}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28),
                idx(f"{x}-labels-idx1-ubyte.gz", 8),
            )
            for x in ("train", "t10k")
        ]
        print_row("Fashion-MNIST", 60_000, Frames(*parts[0], *parts[1]).accuracy(**LARGEST))


def main() -> None:
    parts = {part.__name__: part for part in (one_pass, sets, sweeps, speed, largest)}
    with threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
