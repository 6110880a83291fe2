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


def exercise(path: str) -> None:
    graph, device = rewritten(open_source(path, None, None).graph), device_named()
    trials = noise(1, graph.input.shape)
    for half in ((), graph.nodes):
        function = GpuFunction(graph, device, half)
        with device:
            # Each has an allocation of its exact size, so that a step past its end is seen.
            memory = [device.allocate(4 * node.size) for node in (graph.input, *graph.outputs)]
            device.upload(memory[0].value, trials)
            for schedule in function.schedules[-1:] if half else function.schedules:
                function.call(tuple(x.value for x in memory), 1, schedule=schedule)()
            device.wait(0)
    Attacker(graph, device="cuda").run(Attack("pgd", 1), trials, np.zeros(1, int), 0.005)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        exercise(name)
