"""Calls a built library from Python."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orbitalc.analysis.cost import cost_of
from orbitalc.data import as_batch
from orbitalc.graph import FLOAT32, Array, Graph
from orbitalc.targets.base import Runner

# Waking a thread takes about as long as this many multiply-adds.
_WORK_PER_THREAD = 4_000_000
_CACHE_LINE = 64


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not copy threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="orbitalc")


class CpuRunner(Runner):
    runtime = "the generated C"

    def __init__(self, graph: Graph, path: Path, threads: int) -> None:
        super().__init__(graph.input.shape)
        library = ctypes.PyDLL(str(path))
        library.make_function.restype = ctypes.py_object
        library.workspace_bytes.restype = ctypes.c_size_t
        self._function, self._workspace_bytes = library.make_function(), library.workspace_bytes()
        self._output_shapes = [node.shape for node in graph.outputs]
        self._threads, self._work = threads, cost_of(graph).macs + graph.input.size
        self._idle_workspaces: list[memoryview] = []
        self._one_input = (1, *graph.input.shape) if len(graph.outputs) == 1 else None
        self._one_output = (1, *graph.outputs[0].shape)

    def __call__(self, trials: ArrayLike) -> Any:
        # One trial takes microseconds, so the live case skips every step that it does not need.
        if (
            type(trials) is np.ndarray
            and trials.shape == self._one_input
            and trials.dtype is FLOAT32
            and trials.flags.c_contiguous
        ):
            output, workspace = np.empty(self._one_output, FLOAT32), self._workspace()
            self._function(trials, output, workspace)
            self._idle_workspaces.append(workspace)
            return output
        return super().__call__(trials)

    def run(self, trials: Array) -> Sequence[Array]:
        trials = as_batch(trials, self.input_shape)  # the C code trusts these sizes
        count = len(trials)
        outputs = [np.empty((count, *shape), FLOAT32) for shape in self._output_shapes]
        threads = max(min(self._threads, count, count * self._work // _WORK_PER_THREAD), 1)
        # Threads draw pieces as they go, so a core that is busy elsewhere holds up no other.
        piece = max(count if threads == 1 else count // (4 * threads), 1)
        starts = itertools.count(0, piece)

        def work() -> None:
            workspace = self._workspace()
            while (start := next(starts)) < count:
                self._function(*(x[start : start + piece] for x in (trials, *outputs)), workspace)
            self._idle_workspaces.append(workspace)

        others = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
        work()
        for other in others:
            if not other.cancel():
                other.result()
        return outputs

    def _workspace(self) -> memoryview:
        try:
            return self._idle_workspaces.pop()
        except IndexError:
            memory = np.zeros(self._workspace_bytes + _CACHE_LINE, np.uint8)
            return memory[-memory.ctypes.data % _CACHE_LINE :].data
