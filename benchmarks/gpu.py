"""Every check and benchmark that needs an NVIDIA GPU.

python -m benchmarks.gpu [eegnet] [warm] [tests] [sanitizer] [zoo] [commands]
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch

import orbitalc
from benchmarks.gpu_peers import (
    Work,
    best_microseconds,
    contenders,
    forward,
    pgd_step,
    replayed,
    waited_microseconds,
)
from benchmarks.peers import models_folder, noise, print_heading, print_row
from benchmarks.training_plain import PlainModel
from orbitalc.analysis.cost import cost_of
from orbitalc.devices import thread_count
from orbitalc.export import to_onnx
from orbitalc.graph import Graph
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.source import open_source
from orbitalc.robustness import Attack, Attacker
from orbitalc.robustness.engine import Engine
from orbitalc.robustness.probe import probe_graph
from orbitalc.robustness.steps import pgd_graph
from orbitalc.routine import Routine
from orbitalc.targets.cuda.driver import device_named
from orbitalc.targets.cuda.routine import workshop_of
from orbitalc.training.architectures import published

ROOT = Path(__file__).parents[1]
SHAPE, CLASSES, EPS = (22, 1125), 4, 0.005
LARGE_BATCH, ATTACKED_TRIALS, ZOO_BATCH = 4096, 288, 256
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1"}


def zoo_files() -> list[Path]:
    return sorted(models_folder().glob("zoo/*.dynamo.onnx"))


def tests(_: Path) -> None:
    files = "tests/test_cuda.py", "tests/test_cuda_gpu.py"
    workers = str(min(thread_count(None), 12))
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-n", workers, *files]
    subprocess.run(command, cwd=ROOT, env=ONE_THREAD, check=True)


def sanitizer(_: Path) -> None:
    """Both schedules of every zoo model, and an attack on it, under each tool."""

    def check(tool: str, names: list[Path]) -> str:
        command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        command += ["--launch-timeout=0", "--report-api-errors=no", sys.executable]
        command += ["-m", "benchmarks.gpu_exercise", *map(str, names)]
        result = subprocess.run(command, cwd=ROOT, env=ONE_THREAD, capture_output=True, text=True)
        if result.returncode or "SUMMARY" not in result.stdout:
            sys.exit(result.stdout[-3000:] + result.stderr[-3000:])
        return f"{tool}, {len(names)} models: {result.stdout.splitlines()[-1].strip('= ')}"

    files, count = zoo_files(), min(thread_count(None), 8)
    with ThreadPoolExecutor(count) as pool:
        for tool in ("memcheck", "racecheck"):
            shares = [files[at::count] for at in range(count)]
            print(*sorted(set(pool.map(partial(check, tool), shares))), sep="\n", flush=True)


class Limits:
    """The card's, measured by a large copy and a large FP32 matrix product."""

    def __init__(self) -> None:
        x, y = torch.randn(2, 8192, 8192, device="cuda")
        self.bytes = 2 * x.nbytes / waited_microseconds(lambda: y.copy_(x), 0.1)
        self.macs = len(x) ** 3 / waited_microseconds(lambda: x @ y, 0.2)

    def floor(self, trials: int, macs: int, size: int) -> str:
        return f"{trials * macs / self.macs:.2f} and {trials * size / self.bytes:.2f}"


def eegnet(folder: Path) -> None:
    graph, limits = published("eegnet", SHAPE, CLASSES, np.random.default_rng(0)).graph, Limits()
    onnx.save(to_onnx(graph), path := folder / "eegnet.onnx")
    plain = PlainModel("eegnet", graph, channels_last=False).module
    plain, macs = plain.cuda().eval().requires_grad_(False), cost_of(rewritten(graph)).macs
    print(f"\n{limits.macs / 1e6:.1f} T multiply-adds and {limits.bytes / 1e6:.2f} TB a second")
    print(f"{waited_microseconds(replayed(torch.zeros(1).cuda().zero_), 0.1):.1f} us for no work")
    columns = "eager", "CUDA graph", "`torch.compile`", "orbitalc", "ratio"
    print_heading("us", *columns, "plain call", "floors: arithmetic and bytes")

    def row(label: str, peers: dict[str, list[Work]], floor: str, *ours: Work) -> None:
        groups = peers | {f"ours{at}": [work] for at, work in enumerate(ours)}
        times = [*best_microseconds(groups).values()]
        cells = [f"{time:,.1f}" for time in times]
        print_row(label, *cells[:4], f"{min(times[:3]) / times[3]:.1f}x", *cells[4:] or [""], floor)

    trials = torch.from_numpy(noise(LARGE_BATCH, SHAPE)).cuda()
    labels = torch.arange(ATTACKED_TRIALS).cuda() % CLASSES
    peers = contenders(plain, pgd_step(trials[:ATTACKED_TRIALS, None], labels, EPS), frozen=False)
    # It reads the point and the trial, and writes the next point.
    floor = limits.floor(ATTACKED_TRIALS, 2 * macs, 3 * trials[0].nbytes)
    for step in attack_steps(graph, trials[:ATTACKED_TRIALS], labels):
        row(f"PGD step, {ATTACKED_TRIALS} trials", peers, floor, step)

    for storage, kind in (("fp32", torch.float32), ("fp16", torch.float16)):
        settings = {"storage": storage, "data": {"X": noise(8, SHAPE)}, "output": folder / storage}
        run = orbitalc.load(orbitalc.compile(path, target="cuda", **settings))
        for count in (1, LARGE_BATCH):
            x, y = trials[:count].to(kind), torch.empty(count, CLASSES, device="cuda")
            peers = contenders(plain.to(kind), forward(x[:, None]), frozen=True)
            expected = peers["eager"][0]().float()
            torch.testing.assert_close(run(x), expected, rtol=0, atol=0.02 * expected.abs().max())
            floor = limits.floor(count, macs, x[0].nbytes)
            row(
                f"{storage.upper()}, batch {count:,}", peers, floor, run.bind(x, y), partial(run, x)
            )


def attack_steps(graph: Graph, trials: torch.Tensor, labels: torch.Tensor) -> Iterator[Work]:
    """Yields one turn of the loop that `attack` runs, while its state is on the GPU."""
    body = probe_graph(rewritten(graph)), pgd_graph(graph.input.size)
    routine, truth = Routine((), body), np.eye(CLASSES, dtype=np.float32)[labels.cpu()]
    numbers = {"eps": EPS, "step": EPS / 4, "decay": 1, "scaled": -1, "enough": -1e30}
    given = {name: np.float32([[numbers.get(name, 1e30)]]) for name in routine.needs}
    given |= dict.fromkeys(("point", "origin", "found"), trials.flatten(1).cpu().numpy())
    given |= {"truth": truth, "rivals": 1 - 2 * truth}
    with workshop_of(device_named()).state(routine, given, len(trials)) as state:
        yield lambda: state.repeat(body, 1, [])


def zoo(folder: Path) -> None:
    """The peer is the source model's PyTorch view: as a CUDA graph, and eager in the attack."""
    torch.backends.cudnn.benchmark = True
    columns = "batch 1", f"batch {ZOO_BATCH}", f"PGD20 of {ZOO_BATCH // 4}"
    print_heading("orbitalc in us, and times faster", "schedule", *columns)
    for path in zoo_files():
        artifact = orbitalc.compile(path, target="cuda", output=folder / "zoo")
        run, module, cells = orbitalc.load(artifact), orbitalc.to_torch(path).cuda(), []
        for count in (1, ZOO_BATCH):
            x = torch.from_numpy(noise(count, run.input_shape)).cuda()
            groups = {"peer": [replayed(forward(x)(module))], "ours": [run.bind(x, run(x))]}
            cells.append([*best_microseconds(groups, 0.01).values()])
        graph, trials = open_source(path, None, None).graph, noise(ZOO_BATCH // 4, run.input_shape)
        attacker, times = Attacker(graph, device="cuda"), []
        for compiled in (False, True):
            attacker.engine = Engine(1, "cuda", compiled)
            attack = partial(
                attacker.run, trials=trials, labels=np.zeros(len(trials), int), eps=EPS
            )
            attack(Attack("pgd", 2))
            times.append(seconds(partial(attack, Attack("pgd", 20))) * 1e6)
        texts = (f"{ours:,.0f} ({peer / ours:.1f}x)" for peer, ours in (*cells, times))
        print_row(
            path.name.split(".")[0], artifact.report["details"]["schedules"][-1]["name"], *texts
        )


def commands(folder: Path) -> None:
    """Whole calls from Python on host arrays, the second time that they are made."""
    model, threads = ROOT / "examples" / "eegnet.onnx", thread_count(None)
    trials = orbitalc.preprocess(model, "sim")
    labels, quiet = np.arange(len(trials)) % CLASSES, {"progress": False, "epochs": 10}
    calls = {
        "`attack`, PGD100 of 288 trials": partial(
            orbitalc.attack, model, trials, labels, steps=100
        ),
        "`evaluate`": partial(orbitalc.evaluate, model, "sim"),
        "`train`, 10 epochs": partial(
            orbitalc.train, "eegnet", "sim", output=folder / "model.onnx", **quiet
        ),
    }
    print_heading("seconds", f"`cpu`, {threads} cores", "`cuda`")
    for label, call in calls.items():
        times = [[seconds(partial(call, device=x)) for _ in range(2)][1] for x in ("cpu", "cuda")]
        print_row(label, *(f"{time:.2f}" for time in times))
    runs = [
        orbitalc.load(orbitalc.compile(model, target=x, output=folder / x)) for x in ("cpu", "cuda")
    ]
    for count in (1, len(trials)):
        times = [waited_microseconds(partial(run, trials[:count]), 0.2) for run in runs]
        print_row(f"`load`, batch {count}", *(f"{time / 1e6:.2g}" for time in times))


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def warm(_: Path) -> None:
    """Builds the zoo's kernels on all cores, for the later parts to find in the cache."""

    def build(path: Path) -> None:
        command = [sys.executable, "-m", "benchmarks.gpu_exercise", str(path)]
        subprocess.run(command, cwd=ROOT, env=ONE_THREAD, check=True)

    with ThreadPoolExecutor(thread_count(None)) as pool:
        print(len([*pool.map(build, zoo_files())]), "models built and run")


def main() -> None:
    """Each part has a process of its own, so that one failure loses no other's results."""
    parts = {part.__name__: part for part in (eegnet, warm, tests, sanitizer, zoo, commands)}
    names, failed = sys.argv[1:] or [*parts], []
    if len(names) == 1:
        with tempfile.TemporaryDirectory() as folder:
            print(f"\n{names[0]}: {seconds(partial(parts[names[0]], Path(folder))):.0f} s")
        return
    device = device_named()
    print(f"{device.name}, {device.compiler.name}, PyTorch {torch.__version__}", flush=True)
    for name in names:
        if subprocess.run([sys.executable, "-m", "benchmarks.gpu", name], cwd=ROOT).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
