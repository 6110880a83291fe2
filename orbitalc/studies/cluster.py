"""Runs jobs on Dask. Arguments and products cross the network, so workers need no shared disk."""

from __future__ import annotations

import ctypes
import logging
import os
import platform
import queue
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from orbitalc.devices import CPU, current_device
from orbitalc.errors import InputError, MissingToolError, OrbitalcError
from orbitalc.extras import how_to_install
from orbitalc.studies import local_workers
from orbitalc.studies.engine import ThisProcess, Workers
from orbitalc.studies.jobs import Call, Job, Product, Shared

_LOOPBACK = "127.0.0.1"
_BYTES_PER_WORKER = 2**30
# Each takes about a gigabyte of the GPU's memory.
_WORKERS_PER_GPU = 4
_RESUME = "run the same command again to resume"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def has_dask() -> bool:
    return find_spec("distributed") is not None


def check_workers(count: int | None, scheduler: str | None) -> None:
    if count is not None and scheduler is not None:
        raise InputError("--workers sizes a local cluster, so it does not go with --scheduler")
    if count is not None and count < 1:
        raise InputError(f"workers must be at least 1, not {count}")
    if count != 1 and not has_dask():
        raise MissingToolError(
            f"running on several workers needs Dask; {how_to_install('study')}, or give --workers 1"
        )


@contextmanager
def open_workers(count: int | None, scheduler: str | None) -> Iterator[Workers]:
    """Those of `scheduler`, or `count` local ones. The default is as many as the machine fits."""
    if scheduler is None and current_device() != CPU:
        from orbitalc.frontend.torch_device import torch_device

        torch_device(current_device())  # one clear error now, not one from every job
    if scheduler is None and (count := count or _fitting_count()) == 1:
        yield ThisProcess()
        return
    import dask
    import distributed  # adds its defaults now; inside `config.set`, they would be undone with it

    settings = {
        # Trials go inside the graph on purpose: scattered data would be lost with its worker.
        "distributed.admin.large-graph-warning-threshold": "1 TB",
        "distributed.worker.profile.enabled": False,
    }
    with dask.config.set(settings), _silenced(distributed.__name__), ExitStack() as stack:
        check: Callable[[], None] = lambda: None  # noqa: E731
        if scheduler is None:
            scheduler, check = stack.enter_context(_local_cluster(count or 1))
        yield _DaskWorkers(stack.enter_context(_connect(scheduler)), check)


def _fitting_count() -> int:
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    most = CPU_COUNT if current_device() == CPU else min(CPU_COUNT, _WORKERS_PER_GPU)
    return max(min(most, MEMORY_LIMIT // _BYTES_PER_WORKER - 1), 1)


@contextmanager
def _silenced(name: str) -> Iterator[None]:
    """Failures come back with their jobs, and Dask's other messages would bury the progress bar."""
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(before)


def _connect(address: str) -> Any:
    from distributed import Client
    from distributed.comm import resolve_address

    try:
        resolve_address(address)  # a client that fails on a malformed one hangs at exit
        return Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"there is no Dask scheduler at {address}: {error}") from None


@contextmanager
def _local_cluster(count: int) -> Iterator[tuple[str, Callable[[], None]]]:
    """Its address, and a function that raises if its workers are gone for good.

    The workers start as a command. Dask's own way would import the caller's script again in each.
    """
    from distributed import Scheduler, SpecCluster

    options = {"host": _LOOPBACK, "port": 0, "dashboard_address": f"{_LOOPBACK}:0"}
    scheduler = {"cls": Scheduler, "options": options | {"dashboard": False}}
    with (
        tempfile.TemporaryDirectory(prefix="orbitalc-", ignore_cleanup_errors=True) as scratch,
        SpecCluster(scheduler=scheduler) as cluster,
        (log := Path(scratch, "workers.log")).open("wb") as output,
    ):
        command = [sys.executable, "-m", local_workers.__name__, scratch, cluster.scheduler_address]
        command += [f"--nworkers={count}", "--nthreads=1", "--memory-limit=0", "--death-timeout=60"]
        command += [f"--host={_LOOPBACK}", "--no-dashboard", f"--dashboard-address={_LOOPBACK}:0"]
        path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        process = subprocess.Popen(
            [*command, f"--local-directory={scratch}"],
            env=os.environ | path,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        )

        def check() -> None:
            if process.poll() is not None:
                said = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise OrbitalcError(f"the local workers stopped ({said}); {_RESUME}")

        try:
            yield cluster.scheduler_address, check
        finally:
            # Each worker ends with its parent. A polite stop would wait for the running jobs.
            process.kill()
            process.communicate()


class _DaskWorkers:
    def __init__(self, client: Any, check: Callable[[], None]) -> None:
        self._client, self._check = client, check
        self._finished: queue.SimpleQueue[tuple[Job, Any]] = queue.SimpleQueue()
        # Dask forgets a value when the last reference to its future goes.
        self._sent: WeakKeyDictionary[Shared[Any], Any] = WeakKeyDictionary()
        self._futures: dict[Job, Any] = {}

    def count(self) -> int:
        with _scheduler_needed():
            return len(self._client.nthreads())

    def start(self, job: Job) -> None:
        with _scheduler_needed():
            for shared in job.shared.values():
                if shared not in self._sent:
                    self._sent[shared] = self._submit(partial(Shared, shared.value), "trials")
            inputs = {name: self._sent[shared] for name, shared in job.shared.items()}
            self._futures[job] = self._submit(
                partial(_on_worker, job.call), job.step.__name__, **inputs
            )
        self._futures[job].add_done_callback(lambda done: self._finished.put((job, done)))

    def _submit(self, function: Callable[..., Any], name: str, **inputs: Any) -> Any:
        return self._client.submit(function, key=f"{name}-{uuid.uuid4().hex}", **inputs)

    def next_finished(self) -> tuple[Job, Product | Exception] | None:
        try:
            job, future = self._finished.get(timeout=1)
        except queue.Empty:
            self._check()
            return None
        del self._futures[job]
        if (error := future.exception() if future.status == "error" else None) is not None:
            return job, error
        with _scheduler_needed():
            return job, future.result()


def _on_worker(call: Call, **shared: Shared[Any]) -> Product:
    # Dask has glibc return every freed tensor to the system, which makes training 3x slower.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**28)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
    return call(**shared)


@contextmanager
def _scheduler_needed() -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError):
        raise OrbitalcError(f"the connection to the Dask scheduler was lost; {_RESUME}") from None
