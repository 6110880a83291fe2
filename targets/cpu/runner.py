"""Calls a built library from Python."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orbitalc.analysis.cost import cost_of
from orbitalc.data import as_batch
from orbitalc.graph import FLOAT32, Array, Graph
from orbitalc.targets.base import Runner
from orbitalc.targets.cpu.threads import aligned_floats, share_out

# Waking a thread takes about as long as this many multiply-adds.
_WORK_PER_THREAD = 4_000_000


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
        piece = max(count if threads == 1 else count // (4 * threads), 1)

        def work(pieces: Iterator[slice]) -> None:
            workspace = self._workspace()
            for rows in pieces:
                self._function(*(x[rows] for x in (trials, *outputs)), workspace)
            self._idle_workspaces.append(workspace)

        share_out(count, piece, threads, work)
        return outputs

    def _workspace(self) -> memoryview:
        try:
            return self._idle_workspaces.pop()
        except IndexError:
            return aligned_floats(self._workspace_bytes // 4).data
