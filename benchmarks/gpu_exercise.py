"""Launches every kernel of the models that it is given, for compute-sanitizer to watch."""

from __future__ import annotations

import sys

import numpy as np

from benchmarks.peers import noise
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.source import open_source
from orbitalc.robustness import Attack, Attacker
from orbitalc.targets.cuda.driver import device_named
from orbitalc.targets.cuda.function import GpuFunction

_TRIALS = 2


def exercise(path: str) -> None:
    graph, device = rewritten(open_source(path, None, None).graph), device_named()
    trials = noise(_TRIALS, graph.input.shape)
    for half in ((), graph.nodes):
        function = GpuFunction(graph, device, half)
        with device:
            # Each has an allocation of its exact size, so that a step past its end is seen.
            memory = [
                device.allocate(4 * _TRIALS * node.size) for node in (graph.input, *graph.outputs)
            ]
            device.upload(memory[0].value, trials)
            for schedule in function.schedules[-1:] if half else function.schedules:
                function.call(tuple(x.value for x in memory), _TRIALS, schedule=schedule)()
            device.wait(0)
    Attacker(graph, device="cuda").run(
        Attack("pgd", 1), trials, np.arange(_TRIALS), 0.005, stop=True
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        exercise(name)
