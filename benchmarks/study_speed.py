"""Times a study on sim, and extrapolates the same steps in plain PyTorch.

python -m benchmarks.study_speed [STUDY.toml] [-o DIR]

If this already timed DIR, it is only read. The plain figure is built from timed steps and the
counts in results.json. Every doubt goes in its favour, so the speed-up is a lower bound:

- each step uses the faster of two memory layouts, and is given perfect scaling over the cores;
- a pruned network's steps shrink in full proportion to its multiply-adds, and a network that is
  larger than the published one costs no more than that;
- only trials that survive get all four attacks. A broken one gets one PGD100, a wrong one none;
- it does no preprocessing, augmenting, distilling, ranking, certifying or sweeping, and no
  attacks in TRADES' validation.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from orbitalc.analysis.cost import cost_of
from orbitalc.graph import Graph
from orbitalc.studies.output import RESULTS_FILE, STORE_FOLDER
from orbitalc.studies.results import FULL, Cohort, Run
from orbitalc.training import RECIPES
from orbitalc.training.architectures import published

STUDY = Path(__file__).parents[1] / "examples/paper-sim.toml"
SHAPE, CLASSES, BATCH, ROUNDS = (22, 1125), 4, 16, 3
SCREEN_STEPS = 20
CONFIRMING_STEPS = {"PGD": 100 * 10, "APGD-CE": 100, "APGD-DLR": 100, "FAB": 100}
BREAKING_STEPS = 100
FEW_STEPS, MORE_STEPS = 2, 6
TIMING_FILE = "timing.json"


def run_study(file: Path, output: Path) -> dict[str, float]:
    """Wall time, and the peak of the resident memory of all its processes together."""
    if (output / STORE_FOLDER).exists():
        sys.exit(f"{output} holds earlier jobs, which would flatter the time; choose a new folder")
    command = [sys.executable, "-m", "orbitalc", "study", str(file), "-o", str(output)]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command) as study:
        root = psutil.Process(study.pid)
        while study.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.5)
    if study.returncode:
        sys.exit(study.returncode)
    cores = len(psutil.Process().cpu_affinity())
    return {"seconds": time.perf_counter() - start, "bytes": peak, "cores": cores}


def _seconds_per_trial(call: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS + 1):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return statistics.median(times[1:]) / BATCH


def time_plain_steps(
    architecture: str, graph: Graph, eps: float, channels_last: bool
) -> dict[str, float]:
    """Processor seconds for one step of each kind on one trial, at full width."""
    import torch
    import torchattacks

    from benchmarks.training_plain import PlainModel

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, trials = PlainModel(architecture, graph, channels_last), torch.rand(BATCH, *SHAPE)
    # Some attacks skip the trials that are misclassified already.
    labels = model.logits(trials).argmax(1)
    attacks = {
        "PGD": torchattacks.PGD,
        "APGD-CE": partial(torchattacks.APGD, loss="ce"),
        "APGD-DLR": partial(torchattacks.APGD, loss="dlr"),
        "FAB": partial(torchattacks.FAB, n_classes=CLASSES),
    }
    seconds = {"forward": _seconds_per_trial(partial(model.logits, trials))}
    for name, attack in attacks.items():
        # The difference between two lengths leaves out what an attack does only once.
        few, more = (
            _seconds_per_trial(
                partial(attack(model.module, eps=eps, steps=steps), trials[:, None], labels)
            )
            for steps in (FEW_STEPS, MORE_STEPS)
        )
        seconds[name] = (more - few) / (MORE_STEPS - FEW_STEPS)
    return seconds | {"training": _seconds_per_trial(partial(model.step, trials, labels))}


def count_steps(run: Run, trades_steps: int, timed_macs: int) -> Counter[tuple[str, str]]:
    """Steps on one trial at full width, by stage and kind."""
    counts: Counter[tuple[str, str]] = Counter()
    screened, tested = run["screen_split"]["trials"], run["test_split"]["trials"]
    for candidate in run["candidates"]:
        name, epochs, test = candidate["name"], run["epochs"][candidate["name"]], candidate["test"]
        stage = "training" if name == FULL else f"{candidate['recovery']} recovery"
        fitted, is_trades = epochs * run["fitting_trials"], candidate["recovery"] == "trades"
        robust = test["robust"]["value"] * tested
        broken = test["clean"]["value"] * tested - robust
        right = candidate["screen"]["clean"]["value"] * screened
        steps = {
            # TRADES trains on each trial and on its adversarial point.
            (stage, "training"): fitted * (2 if is_trades else 1),
            (stage, "PGD"): fitted * trades_steps * is_trades,
            (stage, "forward"): epochs * screened,
            ("screen", "PGD"): right * SCREEN_STEPS,
            ("confirmation", "forward"): tested,
            **{("confirmation", kind): robust * n for kind, n in CONFIRMING_STEPS.items()},
        }
        steps["confirmation", "PGD"] += broken * BREAKING_STEPS
        share = candidate["macs"] / max(run["candidates"][0]["macs"], timed_macs)
        counts.update({key: count * share for key, count in steps.items() if count})
    return counts


def extrapolate(cohort: Cohort, eps: float) -> float:
    """Prints the sum, and returns its total in processor seconds."""
    graph = published(cohort["architecture"], SHAPE, CLASSES, np.random.default_rng(0)).graph
    settings = RECIPES[cohort["recipe"]].trades.steps, cost_of(graph).macs
    counts = sum((count_steps(run, *settings) for run in cohort["runs"]), Counter())
    layouts = [time_plain_steps(cohort["architecture"], graph, eps, last) for last in (False, True)]
    seconds = {kind: min(layout[kind] for layout in layouts) for kind in layouts[0]}
    print(f"\nPlain PyTorch, {cohort['architecture']}, {len(cohort['runs'])} runs:\n")
    print("| stage | step | steps on one trial | ms each | core hours |\n|---|---|---|---|---|")
    for (stage, kind), count in sorted(counts.items()):
        hours = count * seconds[kind] / 3600
        print(f"| {stage} | {kind} | {count:,.0f} | {seconds[kind] * 1e3:.2f} | {hours:.2f} |")
    return sum(count * seconds[kind] for (_, kind), count in counts.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, default=STUDY)
    parser.add_argument("-o", "--output", type=Path, default=Path("build/study-speed"))
    options = parser.parse_args()
    if not (record := options.output / TIMING_FILE).exists():
        record.write_text(json.dumps(run_study(options.file, options.output)))
    timing = json.loads(record.read_text())
    result = json.loads((options.output / RESULTS_FILE).read_text())
    plain = (
        sum(extrapolate(cohort, result["eps"]) for cohort in result["cohorts"]) / timing["cores"]
    )
    print(
        f"\nOn {timing['cores']} cores, orbitalc took {timing['seconds'] / 60:.1f} minutes and "
        f"{timing['bytes'] / 1e9:.2f} GB. Plain PyTorch would take at least {plain / 3600:.1f} "
        f"hours, which is {plain / timing['seconds']:.0f}x as long."
    )


if __name__ == "__main__":
    main()
