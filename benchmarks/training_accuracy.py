"""Test accuracy of each recipe on real recordings, before and after pruning half the filters.

    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.training_accuracy [--architecture shallow]
    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.training_accuracy --plain
    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.training_accuracy --trades

With --plain it trains the paper's recipe twice instead: here, and in plain PyTorch. With
--trades it prunes a quarter, recovers with TRADES and attacks; the recipes then share a band.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.training_plain import PlainModel
from orbitalc.data import load_trials, prepare_training
from orbitalc.graph import Array, Graph
from orbitalc.passes.prune import Budget
from orbitalc.robustness import assess
from orbitalc.robustness.attacks import DEFAULT_EPS
from orbitalc.training import ARCHITECTURES, RECIPES, Recipe, prune_and_recover, train_decoder
from orbitalc.training.architectures import published
from orbitalc.training.examples import Examples
from orbitalc.training.scores import accuracy

SETS = {"graz": "graz_imagery.npz", "ssvep": "ssvep/subject*.npz"}


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    seed: int
    training: Examples
    validates: Array
    test: Examples
    n_classes: int
    sfreq: float | None

    @classmethod
    def of(cls, path: Path, recipe: Recipe, seed: int) -> Run:
        trials = load_trials(path)
        prepared = prepare_training(trials, recipe.band(trials.sfreq))
        inputs = prepared.preprocessing.apply(trials.test)
        return cls(
            recipe,
            seed,
            Examples(prepared.inputs, prepared.labels),
            recipe.validation_mask(prepared.labels, seed),
            Examples(inputs, trials.test.label_indices(prepared.classes)),
            len(prepared.classes),
            trials.sfreq,
        )

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.training.trials, self.training.labels, self.validates

    def train(self, architecture: str) -> Graph:
        return train_decoder(
            architecture, *self.arrays, self.n_classes, self.sfreq, self.recipe, self.seed
        ).graph


def pruning_stages(architecture: str, run: Run) -> dict[str, float]:
    graph = run.train(architecture)
    stages = {"trained": graph} | {
        stage: prune_and_recover(graph, Budget(0.5), *run.arrays, how, run.recipe, run.seed).graph
        for stage, how in {"pruned": "none", "recovered": "auto"}.items()
    }
    return {stage: accuracy(graph, run.test) for stage, graph in stages.items()}


def trades_stages(architecture: str, run: Run) -> dict[str, float]:
    graph, figures = run.train(architecture), {}
    result = prune_and_recover(graph, Budget(0.25), *run.arrays, "trades", run.recipe, run.seed)
    for stage, model in {"trained": graph, "recovered": result.graph}.items():
        verdicts = assess(model, run.test.trials, run.test.labels, DEFAULT_EPS, threads=1)
        figures[f"{stage} clean"] = float(verdicts.clean.mean())
        figures[f"{stage} union"] = float(verdicts.robust.mean())
    return figures


def beside_plain(architecture: str, run: Run) -> dict[str, float]:
    random, shape = np.random.default_rng(run.seed), run.test.trials.shape[1:]
    torch.manual_seed(run.seed)
    plain = PlainModel(architecture, published(architecture, shape, run.n_classes, random).graph)
    trials, labels, validates = map(torch.from_numpy, run.arrays)
    plain.fit(trials, labels, validates, run.recipe.training.epochs)
    answers = plain.logits(torch.from_numpy(run.test.trials)).argmax(1).numpy()
    ours = accuracy(run.train(architecture), run.test)
    return {"orbitalc": ours, "plain": float(np.mean(answers == run.test.labels))}


def report(
    paths: list[Path], recipe: Recipe, seeds: int, measure: Callable[[Run], dict[str, float]]
) -> str:
    """Each figure's mean over files and seeds, then each seed's."""
    results = [[measure(Run.of(path, recipe, seed)) for path in paths] for seed in range(seeds)]
    parts = []
    for figure in results[0][0]:
        by_seed = [100 * np.mean([result[figure] for result in row]) for row in results]
        parts.append(f"{figure} {np.mean(by_seed):.1f}% {np.round(by_seed, 1).tolist()}")
    return ", ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", choices=ARCHITECTURES, default="eegnet")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="of training, in place of the recipe's")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--plain", action="store_true", help="Graz only, beside plain PyTorch")
    mode.add_argument("--trades", action="store_true", help="clean and union accuracy")
    options = parser.parse_args()
    folder = Path(os.environ.get("ORBITALC_TEST_DATA", ""), "data", "eeg")
    if not folder.is_dir():
        parser.error("set ORBITALC_TEST_DATA to the folder of real models and data")
    torch.set_num_threads(1)
    stages = trades_stages if options.trades else pruning_stages
    measure = partial(beside_plain if options.plain else stages, options.architecture)
    for recipe_name in ["paper"] if options.plain else options.recipes:
        recipe = RECIPES[recipe_name]
        if options.trades:
            recipe = replace(recipe, passband=RECIPES["default"].passband)
        if options.epochs:
            recipe = replace(recipe, training=replace(recipe.training, epochs=options.epochs))
        for name in ["graz"] if options.plain else options.sets:
            figures = report(sorted(folder.glob(SETS[name])), recipe, options.seeds, measure)
            print(f"{options.architecture}, {name}, {recipe.name} recipe: {figures}", flush=True)


if __name__ == "__main__":
    main()
