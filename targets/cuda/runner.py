"""Calls a model's kernels from Python."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from threading import Lock
from typing import Any

import numpy as np

from orbitalc.codegen.gpu.schedule import Schedule
from orbitalc.data import as_batch
from orbitalc.data.batch import require_shape
from orbitalc.equivalence import compare, rewrite_tolerance
from orbitalc.errors import InputError
from orbitalc.graph import FLOAT32, Array, Graph, Node
from orbitalc.passes.precision_judge import FP16_TOLERANCE
from orbitalc.targets.base import Runner
from orbitalc.targets.cuda.arrays import DeviceArray, empty_like, on_device
from orbitalc.targets.cuda.driver import Device, Handle
from orbitalc.targets.cuda.function import GpuFunction

# Trials from the host go through this much of the GPU's memory at a time.
_STAGING_BYTES = 64 * 2**20
_COMPARED_TRIALS = 5


class CudaRunner(Runner):
    """NumPy arrays give NumPy arrays. Arrays on the GPU give their own kind, without waiting."""

    def __init__(self, graph: Graph, device: Device, half: Collection[Node] = ()) -> None:
        super().__init__(graph.input.shape)
        self.runtime, self.device = f"the generated CUDA on {device.name}", device
        self._function = cache(lambda half_input: GpuFunction(graph, device, half, half_input))
        self._output_shapes = [node.shape for node in graph.outputs]
        self._port_bytes = [4 * node.size for node in (graph.input, *graph.outputs)]
        self._tolerance = FP16_TOLERANCE if half else rewrite_tolerance(graph)
        self._staging: list[Handle] = []
        self._staged_trials, self._staging_lock = 0, Lock()

    def __call__(self, trials: Any) -> Any:
        if type(trials) is np.ndarray or not (given := on_device(trials, self.device)):
            return super().__call__(trials)
        require_shape(given.shape, self.input_shape)
        outputs = [empty_like(trials, (given.shape[0], *shape)) for shape in self._output_shapes]
        if outputs[0] is None:
            outputs = self._to_host(given)
        else:
            with self.device:
                self._call(given, outputs)()
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def bind(self, trials: Any, *outputs: Any) -> Callable[[], None]:
        """A function that runs these arrays on the GPU again and again, with the least delay.

        It queues its work on the stream that is current now, and does not wait.
        """
        device, arrays = self.device, [on_device(x, self.device) for x in (trials, *outputs)]
        given, *results = (array for array in arrays if array) if all(arrays) else [None]
        if given is None:
            raise InputError("bind takes arrays that are on the GPU")
        require_shape(given.shape, self.input_shape)
        wanted = [(given.shape[0], *shape) for shape in self._output_shapes]
        if [(x.shape, x.half) for x in results if x] != [(shape, False) for shape in wanted]:
            raise InputError(f"bind needs a float32 output of each of the shapes {wanted}")
        with device:
            call = self._call(given, outputs)

        def run(_kept_alive: object = (trials, outputs)) -> None:
            with device:
                call()

        return run

    def run(self, trials: Array, schedule: Schedule | None = None) -> Sequence[Array]:
        trials = as_batch(trials, self.input_shape)
        outputs = [np.empty((len(trials), *shape), FLOAT32) for shape in self._output_shapes]
        piece, device = max(_STAGING_BYTES // sum(self._port_bytes), 1), self.device
        with device, self._staging_lock:
            ports = self._staging_for(min(len(trials), piece))
            for first in range(0, len(trials), piece):
                some = trials[first : first + piece]
                device.upload(ports[0], some)
                self._function(False).call(ports, len(some), schedule=schedule)()
                for output, address in zip(outputs, ports[1:], strict=True):
                    device.download(output[first : first + piece], address)
        return outputs

    def check_more(self, trials: Array) -> list[str]:
        """A batch runs only one of the schedules, so this compares them."""
        *others, batched = self._function(False).schedules
        trials = trials[:_COMPARED_TRIALS]
        for other in others:
            run = partial(self.run, schedule=other)
            check = compare(self.run(trials, batched), run, trials, self._tolerance)
            check.require(f"beside the {batched.name} schedule, the {other.name} one")
        return [f"The {other.name} and {batched.name} schedules agree." for other in others]

    def _call(self, given: DeviceArray, outputs: Sequence[Any]) -> Callable[[], None]:
        results = (on_device(output, self.device) for output in outputs)
        ports = given.address, *(result.address for result in results if result)
        return self._function(given.half).call(ports, given.shape[0], given.stream)

    def _to_host(self, given: DeviceArray) -> list[Array]:
        device, count = self.device, given.shape[0]
        outputs = [np.empty((count, *shape), FLOAT32) for shape in self._output_shapes]
        with device:
            memory = [device.allocate(output.nbytes) for output in outputs]
            ports = given.address, *(handle.value for handle in memory)
            self._function(given.half).call(ports, count, given.stream)()
            for output, handle in zip(outputs, memory, strict=True):
                device.download(output, handle.value, given.stream)
        return outputs

    def _staging_for(self, trials: int) -> tuple[int, ...]:
        if trials > self._staged_trials:
            self._staging = [self.device.allocate(size * trials) for size in self._port_bytes]
            self._staged_trials = trials
        return tuple(handle.value for handle in self._staging)
