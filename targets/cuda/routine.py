"""Runs graphs that feed each other on a GPU. All values stay there until the loop is over."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np

from orbitalc.codegen.gpu.program import Launch
from orbitalc.graph import FLOAT32, Array, Graph
from orbitalc.routine import DONE, Routine, input_names, output_names
from orbitalc.targets.cuda.driver import Device, Handle, device_named
from orbitalc.targets.cuda.function import GpuFunction
from orbitalc.targets.cuda.source import TEMPLATES

_MOST_BYTES, _SHARE_OF_MEMORY, _MOST_TRIALS = 2**32, 8, 2**15
# The host looks this often at whether any trial is left. That also lets it notice Ctrl-C.
_REPEATS_PER_LOOK = 8
_COPY, _STOP = Launch("copy_rows", 1, 512, 0, "block"), Launch("stop_if_done", 1, 1, 0, "block")


def run_on_gpu(
    routine: Routine, given: Mapping[str, Array], wanted: Sequence[str], count: int, device: str
) -> list[Array]:
    workshop = workshop_of(device_named(device))
    room = min(_MOST_BYTES, workshop.device.memory_bytes // _SHARE_OF_MEMORY)
    piece = min(max(room // (8 * sum(routine.sizes.values())), 1), _MOST_TRIALS)
    results = [np.empty((count, routine.sizes[name]), FLOAT32) for name in wanted]
    for first in range(0, count, piece):
        rows = slice(first, first + piece)
        some = {name: x[rows] if len(x) > 1 else x for name, x in given.items()}
        with workshop.state(routine, some, min(piece, count - first)) as state:
            state.run(routine.start)
            state.repeat(routine.body, routine.repeats, wanted)
            for name, result in zip(wanted, results, strict=True):
                workshop.device.download(result[rows], state.places[name][0])
    return results


class Workshop:
    """What all routines on one GPU share: their memory, their functions and two small kernels."""

    def __init__(self, device: Device) -> None:
        self.device, self._lock = device, Lock()
        self._functions: WeakKeyDictionary[Graph, GpuFunction] = WeakKeyDictionary()
        self._memory: Handle | None = None
        binary = device.compiler.compile(TEMPLATES.get_template("routine.cu").render(), device.gpu)
        with device:
            kernels = device.load(binary.image, [_COPY, _STOP])
        self._kernels = dict(zip((_COPY, _STOP), kernels, strict=True))

    @contextmanager
    def state(self, routine: Routine, given: Mapping[str, Array], count: int) -> Iterator[State]:
        with self._lock, self.device:
            yield State(self, routine, given, count)

    def function(self, graph: Graph) -> GpuFunction:
        if graph not in self._functions:
            self._functions[graph] = GpuFunction(graph, self.device)
        return self._functions[graph]

    def memory(self, size: int) -> int:
        if self._memory is None or size > self._memory.size:
            self._memory = None  # frees it first
            self._memory = self.device.allocate(size)
        return int(self._memory.value)

    def launcher(self, launch: Launch, trials: int, *words: int) -> Callable[[int], None]:
        return self.device.launcher(self._kernels[launch], launch, trials, words)


@cache
def workshop_of(device: Device) -> Workshop:
    return Workshop(device)


class State:
    """The values of a routine for some trials. The first of a name's `places` is up to date."""

    def __init__(
        self, workshop: Workshop, routine: Routine, given: Mapping[str, Array], count: int
    ) -> None:
        self._workshop, self._count, self._sizes = workshop, count, routine.sizes
        # A graph that reads a value and writes it needs the old copy until it is done.
        twice = {
            x for graph in routine.graphs for x in output_names(graph) if x in input_names(graph)
        }
        names = [*self._sizes, *sorted(twice)]
        lengths = [count, *(count * self._sizes[name] for name in names)]
        starts = np.cumsum([0, *(4 * (length + -length % 64) for length in lengths)]).tolist()
        self._stopped = workshop.memory(starts.pop())
        self.places: dict[str, list[int]] = {name: [] for name in self._sizes}
        for name, start in zip(names, starts[1:], strict=True):
            self.places[name].append(self._stopped + start)
        workshop.device.upload(self._stopped, np.zeros(count, np.int32))
        self._upload(given)

    def run(self, graphs: Sequence[Graph]) -> None:
        for graph in graphs:
            reads = [self.places[name][0] for name in input_names(graph)]
            for name in set(output_names(graph)).intersection(input_names(graph)):
                self.places[name].reverse()
            ports = *reads, *(self.places[name][0] for name in output_names(graph))
            function = self._workshop.function(graph)
            # With one schedule for any count, a trial's rounding does not depend on the others.
            function.call(ports, self._count, 0, self._stopped, function.schedules[-1])()

    def repeat(self, body: Sequence[Graph], repeats: int, wanted: Sequence[str]) -> None:
        """Afterwards the `wanted` values are each trial's last, wherever it left the loop."""
        stopped, device = np.zeros(self._count, np.int32), self._workshop.device
        history: list[dict[str, int]] = []
        for turn in range(1, repeats + 1):
            self.run(body)
            if DONE in self.places:
                history.append({name: self.places[name][0] for name in wanted})
                self._launch(_STOP, self._stopped, self.places[DONE][0], turn)
            if turn % _REPEATS_PER_LOOK == 0:
                device.download(stopped, self._stopped)
                if stopped.all():
                    break
        for name in wanted:
            # Places alternate, so the trials that left the value in the other one go by parity.
            now = self.places[name][0]
            for turn, earlier in enumerate(history[:2], 1):
                if earlier[name] != now:
                    self._copy(now, earlier[name], name, self._sizes[name], self._stopped, turn)

    def _upload(self, given: Mapping[str, Array]) -> None:
        """Each distinct array crosses the bus once."""
        uploaded: dict[object, int] = {}
        for name, rows in given.items():
            place = self.places[name][0]
            first = uploaded.setdefault((rows.ctypes.data, rows.shape), place)
            if first == place:
                self._workshop.device.upload(place, rows)
            if first != place or len(rows) < self._count:
                self._copy(place, first, name, self._sizes[name] * (len(rows) > 1))

    def _copy(
        self, target: int, source: int, name: str, stride: int, stopped: int = 0, turn: int = 0
    ) -> None:
        self._launch(_COPY, target, source, self._sizes[name], stride, stopped, turn)

    def _launch(self, launch: Launch, *words: int) -> None:
        self._workshop.launcher(launch, self._count, *words)(0)
