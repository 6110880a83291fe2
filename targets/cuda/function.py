"""A graph as kernels on one GPU."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from orbitalc.codegen.gpu.program import Launch, Layout
from orbitalc.codegen.gpu.schedule import Schedule
from orbitalc.graph import Graph, Node
from orbitalc.targets.cache import cached_file, generator_digest
from orbitalc.targets.cuda.driver import Device, Handle
from orbitalc.targets.cuda.source import CudaSource, source_of

_REMEMBERED_CALLS = 64


@dataclass(frozen=True)
class _Kernels:
    handles: Sequence[Any]
    launches: Sequence[Launch]
    layout: Layout


class _Build:
    """Each schedule is compiled when it is first needed."""

    def __init__(self, source: CudaSource, device: Device) -> None:
        self.source, self._device = source, device
        self._kernels: dict[Schedule, _Kernels] = {}
        self._workspaces: dict[tuple[Schedule, int], tuple[Handle, int]] = {}
        # Launches on one stream share a workspace, so those of two calls must not interleave.
        self.lock = RLock()

    def kernels(self, schedule: Schedule) -> _Kernels:
        if schedule not in self._kernels:
            makers = repr((schedule.team, self._device.compiler, generator_digest())).encode()
            identity = self.source.identity + makers
            path = cached_file("cuda", identity, ".npz", lambda at: [self._compile(schedule, at)])
            with np.load(path) as stored:
                launches = [Launch(**fields) for fields in json.loads(stored["launches"].item())]
                handles = self._device.load(stored["image"].tobytes(), launches)
                layout = Layout(stored["single"], stored["half"])
            self._kernels[schedule] = _Kernels(handles, launches, layout)
        return self._kernels[schedule]

    def workspace(self, schedule: Schedule, stream: int, trials: int) -> Handle:
        size, key = schedule.workspace_bytes * trials, (schedule, stream)
        if key not in self._workspaces or self._workspaces[key][1] < size:
            self._workspaces[key] = self._device.allocate(size), size
        return self._workspaces[key][0]

    def _compile(self, schedule: Schedule, folder: Path) -> Path:
        binary = self.source.built(schedule, self._device.compile)
        rendered = self.source.rendered(schedule)
        np.savez(
            folder / "kernels.npz",
            image=np.frombuffer(binary.image, np.uint8),
            launches=json.dumps([asdict(launch) for launch in rendered.launches]),
            single=rendered.layout.single,
            half=rendered.layout.half,
        )
        return folder / "kernels.npz"


_build_of = cache(_Build)


class GpuFunction:
    """`half` and `half_input` are as in `source_of`."""

    def __init__(
        self, graph: Graph, device: Device, half: Collection[Node] = (), half_input: bool = False
    ) -> None:
        self.device = device
        self._build = _build_of(source_of(graph, device.gpu, half, half_input), device)
        self.schedules = self._build.source.schedules
        self._constants = self._build.source.tables([x.array for x in graph.constants])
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
        with self._build.lock:
            call = self._prepare(*key[:-1], schedule or next(fitting, self.schedules[-1]))
            if len(self._calls) == _REMEMBERED_CALLS:
                del self._calls[next(iter(self._calls))]
            self._calls[key] = call
        return call

    def _prepare(
        self, ports: tuple[int, ...], trials: int, stream: int, stopped: int, schedule: Schedule
    ) -> Callable[[], None]:
        device, build, kernels = self.device, self._build, self._build.kernels(schedule)
        if schedule not in self._tables:
            table = kernels.layout.filled(self._constants)
            self._tables[schedule] = device.allocate(table.nbytes)
            device.upload(self._tables[schedule].value, table)
            device.wait(0)
        tables = self._tables[schedule]
        workspace = build.workspace(schedule, stream, min(trials, schedule.at_once))
        launchers = []
        for first in range(0, trials, schedule.at_once):
            sizes = zip(ports, build.source.port_bytes, strict=True)
            words = [address + first * size for address, size in sizes]
            words += [tables.value, workspace.value, stopped and stopped + 4 * first]
            launchers += [
                device.launcher(handle, launch, min(trials - first, schedule.at_once), words)
                for handle, launch in zip(kernels.handles, kernels.launches, strict=True)
            ]
        runs = 0

        def run(_kept_alive: object = (tables, workspace)) -> None:
            nonlocal launchers, runs
            with build.lock:
                # A graph costs more to make than one run saves.
                if (runs := runs + 1) == 2 and len(kernels.launches) > 1:
                    launchers = [device.captured(launchers)]
                for launcher in launchers:
                    launcher(stream)

        return run
