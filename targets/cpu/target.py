"""Emits C, and builds it for the processor at hand.

An artifact holds source and no machine code. Loading it generates the C afresh from `model.onnx`,
for this processor, and keeps the library in the user's cache. So a moved artifact never meets an
illegal instruction, and loading a stranger's artifact runs none of its code.
"""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

import orbitalc
from orbitalc.codegen.machine import MACHINES, Machine
from orbitalc.errors import InputError, MissingToolError
from orbitalc.frontend.onnx_file import read_onnx
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.graph import Graph
from orbitalc.passes.canonicalize import canonicalize
from orbitalc.targets.base import MODEL_FILE, Availability, Emitted, Job, Runner, Target
from orbitalc.targets.cpu.runner import CpuRunner
from orbitalc.targets.cpu.source import c_prefix, write_source
from orbitalc.targets.cpu.toolchain import system_toolchain

_LIBRARY, _SIZES = "model.so", "sizes.json"


class CpuTarget(Target):
    summary = "fused, vectorized C with no dependencies"
    options = ("cpu",)

    def emit(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        cpu, prefix = job.options.get("cpu", "native"), c_prefix(job.name)
        if cpu != "native" and cpu not in MACHINES:
            raise InputError(f"there is no cpu {cpu!r}; choose from native, {', '.join(MACHINES)}")
        machine = system_toolchain().machine if cpu == "native" else MACHINES[cpu]
        graph = _stored_graph(folder)
        sizes = write_source(graph, machine, prefix, folder)
        if not (entry := _cache_entry(folder, machine)).exists():
            _build(entry, folder, prefix, sizes)
        note = (
            f"Call {prefix}_run from model.h. It is tiled for {machine.name}, and needs "
            f"{sizes['workspace_bytes']:,} bytes of workspace and {sizes['constant_bytes']:,} of constants."
        )
        return Emitted({"cpu": cpu, "tiled_for": machine.name, "prefix": prefix, **sizes}, [note])

    def open(self, folder: Path, details: Mapping[str, Any], threads: int) -> Runner:
        graph = _stored_graph(folder)
        machine = MACHINES.get(details["cpu"]) or system_toolchain().machine
        if not (entry := _cache_entry(folder, machine)).exists():
            with tempfile.TemporaryDirectory() as scratch:
                sizes = write_source(graph, machine, "model", Path(scratch))
                _build(entry, Path(scratch), "model", sizes)
        sizes = json.loads((entry / _SIZES).read_bytes())
        return CpuRunner(graph, entry / _LIBRARY, sizes["workspace_bytes"], threads)

    def availability(self) -> Availability:
        try:
            return Availability(True, True, f"tiles for {system_toolchain().machine.name}")
        except MissingToolError as error:
            return Availability(False, False, str(error))


def _stored_graph(folder: Path) -> Graph:
    return canonicalize(from_onnx(read_onnx(folder / MODEL_FILE)))


def _cache_entry(folder: Path, machine: Machine) -> Path:
    toolchain = system_toolchain()
    key = hashlib.sha256((folder / MODEL_FILE).read_bytes())
    key.update(repr((machine, toolchain, _generator_digest())).encode())
    root = os.environ.get("ORBITALC_CACHE") or platformdirs.user_cache_dir("orbitalc")
    return Path(root, "cpu", key.hexdigest()[:32]).resolve()


@cache
def _generator_digest() -> str:
    """Changes with orbitalc's own source, so that the cache never serves older code."""
    packages = (orbitalc, orbitalc.passes, orbitalc.targets)
    paths = [
        path
        for package in packages
        for path in sorted(Path(package.__path__[0]).rglob("*.[ch]"))
        + sorted(Path(package.__path__[0]).rglob("*.py"))
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _build(entry: Path, sources: Path, prefix: str, sizes: Mapping[str, int]) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        built = Path(scratch, "entry")
        built.mkdir()
        system_toolchain().build_library(sources / "model.c", built / _LIBRARY, f"{prefix}_run")
        (built / _SIZES).write_text(json.dumps(sizes))
        try:
            built.rename(entry)
        except OSError:
            if not entry.exists():  # otherwise another process built the same library first
                raise
