"""Runs a serialized engine through pinned buffers, and replays repeated calls as a CUDA graph."""

from __future__ import annotations

import ctypes
import threading
import weakref
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from orbitalc.targets.jetson.board.builder import LARGEST_BATCH
from orbitalc.targets.jetson.board.bundle import Bundle
from orbitalc.targets.jetson.board.errors import BoardError
from orbitalc.targets.jetson.board.machine import Board

# Values of cudaMemcpyKind and cudaStreamCaptureMode, and cudaStreamNonBlocking.
_TO_DEVICE, _TO_HOST, _THIS_THREAD, _NON_BLOCKING = 1, 2, 1, 1


class _Port(NamedTuple):
    """A tensor's two buffers. `rows` is the pinned one as an array, with a row for each trial."""

    device: Any
    host: Any
    rows: np.ndarray


class Engine:
    """Takes batches of any size, from any thread."""

    def __init__(self, board: Board, bundle: Bundle, plan: bytes) -> None:
        self._trt, self._cuda, self._lock = board.trt, board.cuda, threading.Lock()
        self._runtime = board.trt.Runtime(board.logger)
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        _require(engine is not None, "load the engine")
        self._context = engine.create_execution_context()
        _require(self._context is not None, "prepare the engine")
        self._input_name = bundle.input_name
        batch = engine.get_tensor_shape(bundle.input_name)[0]
        self._is_fixed, self._capacity = batch > 0, batch if batch > 0 else LARGEST_BATCH

        self._owned, self._graph_owner = ExitStack(), ExitStack()
        weakref.finalize(self, self._owned.close)
        # A blocking stream would lose its capture to any work on the default one.
        self._stream = self._own("cudaStreamCreateWithFlags", "cudaStreamDestroy", _NON_BLOCKING)
        self._input = self._bind(bundle.input_name, bundle.trials.shape[1:])
        shapes = [output.shape[1:] for output in bundle.expected]
        self._outputs = list(map(self._bind, bundle.output_names, shapes))
        self._owned.push(self._graph_owner)
        self._batch, self._graph, self._captures = 0, None, True

    @property
    def uses_graph(self) -> bool:
        """Whether the last call was replayed."""
        return self._graph is not None

    def _own(self, create: str, destroy: str, *arguments: Any) -> Any:
        handle = self._cuda.result(ctypes.c_void_p, create, *arguments)
        self._owned.callback(self._cuda.attempt, destroy, handle)
        return handle

    def _bind(self, name: str, shape: tuple[int, ...]) -> _Port:
        # trt.nptype fails on TensorRT 8.5 with NumPy 1.24.
        types = {self._trt.float32: np.float32, self._trt.float16: np.float16}
        zeros = np.zeros((self._capacity, *shape), types[self._engine.get_tensor_dtype(name)])
        device = self._own("cudaMalloc", "cudaFree", ctypes.c_size_t(zeros.nbytes))
        host = self._own("cudaMallocHost", "cudaFreeHost", ctypes.c_size_t(zeros.nbytes))
        memory = (ctypes.c_char * zeros.nbytes).from_address(host.value)
        rows = np.frombuffer(memoryview(memory), zeros.dtype).reshape(zeros.shape)
        rows[:] = zeros
        _require(self._context.set_tensor_address(name, device.value), f"bind {name!r}")
        return _Port(device, host, rows)

    def run(self, trials: np.ndarray) -> list[np.ndarray]:
        """Every output, for trials in the model's input shape."""
        if trials.shape[1:] != self._input.rows.shape[1:]:
            raise ValueError(f"each trial must have shape {self._input.rows.shape[1:]}")
        results = [np.empty((len(trials), *y.rows.shape[1:]), y.rows.dtype) for y in self._outputs]
        with self._lock:
            for start in range(0, len(trials), self._capacity):
                some = trials[start : start + self._capacity]
                self._input.rows[: len(some)] = some
                self._launch(self._capacity if self._is_fixed else len(some))
                for result, port in zip(results, self._outputs):
                    result[start : start + len(some)] = port.rows[: len(some)]
        return results

    def _launch(self, batch: int) -> None:
        """A graph serves one batch size, and TensorRT must have run that size once before."""
        if batch != self._batch:
            self._graph_owner.close()
            self._batch, self._graph = 0, None
            if not self._is_fixed:
                shape = (batch, *self._input.rows.shape[1:])
                _require(self._context.set_input_shape(self._input_name, shape), "take the batch")
        elif self._graph is None and self._captures:
            self._graph = self._captured(batch)
            self._captures = self._graph is not None
        if self._graph is None:
            self._enqueue(batch)
        else:
            self._cuda.call("cudaGraphLaunch", self._graph, self._stream)
        self._cuda.call("cudaStreamSynchronize", self._stream)
        self._batch = batch

    def _enqueue(self, batch: int) -> None:
        def copy(target: Any, source: Any, port: _Port, kind: int) -> None:
            size = ctypes.c_size_t(port.rows[:batch].nbytes)
            self._cuda.call("cudaMemcpyAsync", target, source, size, kind, self._stream)

        copy(self._input.device, self._input.host, self._input, _TO_DEVICE)
        _require(self._context.execute_async_v3(self._stream.value), "run the engine")
        for port in self._outputs:
            copy(port.host, port.device, port, _TO_HOST)

    def _captured(self, batch: int) -> Any:
        """The copies and the engine as one graph, or None if this engine cannot be captured."""
        cuda, graph = self._cuda, ctypes.c_void_p()
        try:
            cuda.call("cudaStreamBeginCapture", self._stream, _THIS_THREAD)
            try:
                self._enqueue(batch)
            finally:
                cuda.call("cudaStreamEndCapture", self._stream, ctypes.byref(graph))
            # cudaGraphInstantiate changed its arguments in CUDA 12.
            flags = ctypes.c_ulonglong(0)
            ready = cuda.result(ctypes.c_void_p, "cudaGraphInstantiateWithFlags", graph, flags)
        except BoardError:
            cuda.attempt("cudaGetLastError")  # clears it
            return None
        finally:
            if graph:
                cuda.attempt("cudaGraphDestroy", graph)
        self._graph_owner.callback(cuda.attempt, "cudaGraphExecDestroy", ready)
        return ready

    def layers(self) -> str:
        """The engine inspector's JSON."""
        inspector = self._engine.create_engine_inspector()
        return str(inspector.get_engine_information(self._trt.LayerInformationFormat.JSON))

    def profile(self, trials: np.ndarray, calls: int) -> dict[str, float]:
        """Each layer's milliseconds in all calls. The engine stays slow afterwards."""
        totals: dict[str, float] = {}
        base: Any = self._trt.IProfiler

        class Profiler(base):
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                totals[layer_name] = totals.get(layer_name, 0.0) + ms

        self._batch, self._captures = 0, False  # a replay reports no layers
        self.run(trials)
        self._profiler = self._context.profiler = Profiler()
        for _ in range(calls):
            self.run(trials)
        return totals


def _require(succeeded: bool, action: str) -> None:
    if not succeeded:
        raise BoardError(f"TensorRT could not {action}; see its log")
