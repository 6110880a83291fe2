"""PyTorch at its best on a GPU, and how both sides are timed."""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch._inductor import config

Work = Callable[[], object]
_ROUNDS = 5


def replayed(work: Work) -> Work:
    """The same launches as a CUDA graph."""
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return lambda _kept_alive=work: graph.replay()


def contenders(
    module: nn.Module, step: Callable[[nn.Module], Work], frozen: bool
) -> dict[str, list[Work]]:
    """Each way to run `step(module)`. cuDNN tunes, and may use TF32.

    Eager code gets both memory formats. The compiler picks its own, and folds `frozen` weights.
    """
    torch.backends.cudnn.benchmark = True
    torch.compiler.reset()
    formats = torch.contiguous_format, torch.channels_last
    eager = [step(copy.deepcopy(module).to(memory_format=x)) for x in formats]
    with config.patch(max_autotune=True, freezing=frozen):
        compiled = step(torch.compile(copy.deepcopy(module), dynamic=False))
        compiled()
    return {
        "eager": eager,
        "CUDA graph": [*map(replayed, eager)],
        "`torch.compile`": [compiled, replayed(compiled)],
    }


def forward(trials: Tensor) -> Callable[[nn.Module], Work]:
    return lambda module: torch.no_grad()(lambda: module(trials))


def pgd_step(trials: Tensor, labels: Tensor, eps: float) -> Callable[[nn.Module], Work]:
    points = trials.clone()

    def move(gradient: Tensor) -> None:
        points.copy_((points + eps / 4 * gradient.sign()).clamp(trials - eps, trials + eps))

    def step(module: nn.Module) -> Work:
        update = move if isinstance(module, nn.Sequential) else torch.compile(move)

        def work() -> None:
            x = points.detach().requires_grad_()
            update(*torch.autograd.grad(nn.functional.cross_entropy(module(x), labels), x))

        return work

    return step


def waited_microseconds(work: Work, seconds: float) -> float:
    """From the call until the host knows that it is done."""
    wait, times = torch.cuda.current_stream().synchronize, []
    stop = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < stop:
        start = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e6


def best_microseconds(groups: Mapping[str, list[Work]], seconds: float = 0.05) -> dict[str, float]:
    """The fastest of each group. All take turns, and each one's time is its median round."""
    works = [work for group in groups.values() for work in group]
    rounds = [[waited_microseconds(work, seconds) for work in works] for _ in range(_ROUNDS)]
    times = dict(zip(works, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    return {name: min(times[work] for work in group) for name, group in groups.items()}
