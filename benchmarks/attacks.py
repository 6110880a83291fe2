"""Times attacks and `evaluate` beside torchattacks, and compares their strength.

python -m benchmarks.attacks [step] [evaluate] [strength]
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
import torchattacks

import orbitalc
from benchmarks.peers import models_folder, noise, print_heading, print_row
from benchmarks.training_plain import PlainModel
from orbitalc.data import Reading
from orbitalc.export import to_onnx
from orbitalc.graph import Array, Graph
from orbitalc.pipelines.model_data import ModelData
from orbitalc.pipelines.source import open_source
from orbitalc.robustness import Attack, Attacker
from orbitalc.training.architectures import published

EXAMPLE = Path(__file__).parents[1] / "examples" / "eegnet.onnx"
SHAPE, CLASSES, EPS, STEPS = (22, 1125), 4, 0.005, 20
TRIALS, PEER_TRIALS, PEER_SUBSET, ROUNDS = 288, 16, 24, 3
# A power of two that puts the trials inside [0, 1].
SCALE = 256.0


class Unscaled(torch.nn.Module):
    """The plain model for inputs in [0, 1], which is what torchattacks needs."""

    def __init__(self, architecture: str, graph: Graph, channels_last: bool = True) -> None:
        super().__init__()
        self.plain = PlainModel(architecture, graph, channels_last).module.requires_grad_(False)
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.plain((images - 0.5) * SCALE)


def as_images(trials: Array) -> torch.Tensor:
    return torch.from_numpy(trials)[:, None] / SCALE + 0.5


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def labelled(path: Path, data: object) -> tuple[Graph, Array, Array]:
    graph = open_source(path, None, None).graph
    loaded = ModelData.load(graph, data, Reading())
    rows = loaded.rows("test")
    return graph, loaded.inputs[rows], loaded.labels(graph.outputs[0].size)[rows]


def step(folder: Path) -> None:
    """Whole calls, divided by trials and steps. No trial leaves early on either side."""
    print_heading("us per trial and step", "torchattacks", "channels-last", "orbitalc", "ratio")
    trials, labels = noise(TRIALS, SHAPE), np.arange(TRIALS) % CLASSES
    for architecture in ("eegnet", "shallow"):
        graph = published(architecture, SHAPE, CLASSES, np.random.default_rng(0)).graph
        onnx.save(to_onnx(graph), path := folder / f"{architecture}.onnx")
        some = as_images(trials[:PEER_TRIALS]), torch.from_numpy(labels[:PEER_TRIALS])
        models = [Unscaled(architecture, graph, last) for last in (False, True)]
        peers = [torchattacks.PGD(m, EPS / SCALE, EPS / SCALE / 4, STEPS) for m in models]
        ours = partial(orbitalc.attack, path, trials, labels, "pgd", EPS, STEPS, threads=1)
        ours()
        contenders = [*((partial(peer, *some), PEER_TRIALS) for peer in peers), (ours, TRIALS)]
        rounds = [[seconds(run) / n / STEPS * 1e6 for run, n in contenders] for _ in range(ROUNDS)]
        *theirs, own = map(statistics.median, zip(*rounds, strict=True))
        print_row(architecture, *(f"{t:,.0f}" for t in (*theirs, own)), f"{min(theirs) / own:.0f}x")


def evaluate(folder: Path) -> None:
    """Our whole command, against the four attacks alone."""
    graph, trials, labels = labelled(EXAMPLE, "sim")
    command = [sys.executable, "-m", "orbitalc", "evaluate", EXAMPLE, "--data", "sim", "--json"]
    command += ["--threads", "1", "-o", folder / "trials.csv"]
    environment = os.environ | {"ORBITALC_CACHE": str(folder / "cache")}
    run = partial(subprocess.run, command, env=environment, capture_output=True, check=True)
    first, later = seconds(run), seconds(run)
    report = json.loads(run().stdout)

    model, eps = Unscaled("eegnet", graph), EPS / SCALE
    suite = [
        *[torchattacks.PGD(model, eps, eps / 4, steps=100)] * 10,
        *(torchattacks.APGD(model, eps=eps, steps=100, loss=loss) for loss in ("ce", "dlr")),
        torchattacks.FAB(model, eps=eps, steps=20, n_classes=CLASSES),
    ]
    rows = np.arange(0, len(trials), len(trials) // PEER_SUBSET)
    images, wanted = as_images(trials[rows]), torch.from_numpy(labels[rows])
    standing, everywhere, on_survivors = model(images).argmax(1) == wanted, 0.0, 0.0
    for attack in suite:
        start = time.perf_counter()
        points = attack(images, wanted)
        whole_set = (time.perf_counter() - start) * len(trials) / len(rows)
        everywhere += whole_set
        on_survivors += whole_set * float(standing.float().mean())
        standing &= model(points).argmax(1) == wanted
    survivors = sum(report["per_trial"][row]["robust"] for row in rows)

    print_heading(f"{len(trials)} trials", "seconds", "ratio", f"robust of {len(rows)}")
    for title, theirs in (("every trial", everywhere), ("survivors only", on_survivors)):
        ratio = f"{everywhere / theirs:.0f}x"
        print_row(f"torchattacks, {title}", f"{theirs:,.0f}", ratio, int(standing.sum()))
    for title, own in (("orbitalc, first run", first), ("orbitalc, later runs", later)):
        print_row(title, f"{own:.1f}", f"{everywhere / own:.0f}x", survivors)
    print({key: report[key] for key in ("clean", "robust", "certified")})


def strength(folder: Path) -> None:
    """Trials that survive each attack, ours and theirs, with the same number of steps."""
    cases = {"sim": [labelled(EXAMPLE, "sim")], "SSVEP": []}
    for path in sorted((models_folder().parent / "data/eeg/ssvep").glob("*.npz")):
        model = orbitalc.train("eegnet", path, output=folder / "ssvep.onnx", progress=False)
        cases["SSVEP"].append(labelled(model.path, path))
    peers = {
        "pgd": orbitalc.TorchAttack("PGD", steps=STEPS),
        "apgd-ce": orbitalc.TorchAttack("APGD", steps=STEPS, loss="ce"),
        "apgd-dlr": orbitalc.TorchAttack("APGD", steps=STEPS, loss="dlr"),
        "fab": orbitalc.TorchAttack("FAB", steps=STEPS),
    }
    print_heading("survivors, ours / theirs", "eps", "trials", *peers)
    for (name, models), eps in zip(cases.items(), (EPS, 4 * EPS), strict=True):
        counts = np.zeros((len(peers), 2), int)
        for graph, trials, labels in models:
            attacker = Attacker(graph)
            right = attacker.logits(trials).argmax(1) == labels
            given = attacker, trials[right], labels[right], eps, 0, False
            counts += [
                [(attack(*given).margins > 0).sum() for attack in (Attack(method, STEPS), peer)]
                for method, peer in peers.items()
            ]
        total = sum(len(labels) for _, _, labels in models)
        print_row(name, eps, total, *(f"{ours} / {theirs}" for ours, theirs in counts))


def main() -> None:
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (step, evaluate, strength)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
