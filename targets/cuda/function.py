"""A graph as kernels on one GPU."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache
from threading import RLock
from weakref import WeakValueDictionary

from orbitalc.codegen.gpu.schedule import Schedule
from orbitalc.graph import Graph, Node
from orbitalc.targets.cuda.driver import Device, Handle
from orbitalc.targets.cuda.source import CudaSource, source_of

_REMEMBERED_CALLS = 64


class _Module:
    """One schedule's kernels, loaded on a device."""

    def __init__(self, source: CudaSource, schedule: Schedule, device: Device) -> None:
        self.build = source.built(schedule, device.compiler)
        self.kernels = device.load(self.build.binary.image, self.build.launches)
        self._device, self._workspaces = device, WeakValueDictionary[int, Handle]()

    def workspace(self, stream: int, size: int) -> Handle:
        """Calls on one stream share it, and it goes with the last of them."""
        memory = self._workspaces.get(stream)
        if memory is None or memory.size < size:
            memory = self._workspaces[stream] = self._device.allocate(size)
        return memory


_module_of = cache(_Module)
# Launches on one stream share a workspace, so those of two calls must not interleave.
_LOCK = RLock()


class GpuFunction:
    """`half` and `half_input` are as in `source_of`."""

    def __init__(
        self, graph: Graph, device: Device, half: Collection[Node] = (), half_input: bool = False
    ) -> None:
        self.device, self._source = device, source_of(graph, device.gpu, half, half_input)
        self.schedules = self._source.schedules
        self._constants = self._source.tables([constant.array for constant in graph.constants])
        self._tables: dict[Schedule, Handle] = {}
        self._calls: dict[object, Callable[[], None]] = {}

    def call(
        self,
        ports: tuple[int, ...],
        trials: int,
        stream: int = 0,
        stopped: int = 0,
        schedule: Schedule | None = None,
    ) -> Callable[[], None]:
        """A function that queues the work on `stream`. Call both inside `with device:`.

        `ports` are the addresses of the inputs and outputs. `stopped` is that of an int for each
        trial, which is skipped if it is not 0.
        """
        key = ports, trials, stream, stopped, schedule
        if call := self._calls.get(key):
            return call
        fitting = (x for x in self.schedules if trials <= x.best_up_to)
        with _LOCK:
            call = self._prepare(*key[:-1], schedule or next(fitting, self.schedules[-1]))
            if len(self._calls) == _REMEMBERED_CALLS:
                del self._calls[next(iter(self._calls))]
            self._calls[key] = call
        return call

    def _prepare(
        self, ports: tuple[int, ...], trials: int, stream: int, stopped: int, schedule: Schedule
    ) -> Callable[[], None]:
        device, module = self.device, _module_of(self._source, schedule, self.device)
        launches = module.build.launches
        if schedule not in self._tables:
            table = module.build.layout.filled(self._constants)
            self._tables[schedule] = device.allocate(table.nbytes)
            device.upload(self._tables[schedule].value, table)
            device.wait(0)
        tables = self._tables[schedule]
        workspace = module.workspace(
            stream, schedule.workspace_bytes * min(trials, schedule.at_once)
        )
        launchers = []
        for first in range(0, trials, schedule.at_once):
            sizes = zip(ports, self._source.port_bytes, strict=True)
            words = [address + first * size for address, size in sizes]
            words += [tables.value, workspace.value, stopped and stopped + 4 * first]
            launchers += [
                device.launcher(handle, launch, min(trials - first, schedule.at_once), words)
                for handle, launch in zip(module.kernels, launches, strict=True)
            ]
        runs = 0

        def run(_kept_alive: object = (tables, workspace)) -> None:
            nonlocal launchers, runs
            with _LOCK:
                # A graph costs more to make than one run saves.
                if (runs := runs + 1) == 2 and len(launches) > 1:
                    launchers = [device.captured(launchers)]
                for launcher in launchers:
                    launcher(stream)

        return run
