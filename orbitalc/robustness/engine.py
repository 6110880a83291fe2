"""Runs routines: as generated C or CUDA where that can be built, or on the torch.fx view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from numpy.typing import ArrayLike

from orbitalc.devices import current_device, thread_count
from orbitalc.graph import Array
from orbitalc.routine import Routine
from orbitalc.targets.cpu.routine import run_natively
from orbitalc.targets.cpu.toolchain import has_compiler
from orbitalc.targets.cuda.bindings import has_nvrtc


@dataclass(frozen=True)
class Engine:
    """`device` is PyTorch's name for where to run."""

    threads: int
    device: str
    compiled: bool

    @classmethod
    def choose(cls, threads: int | None = None, device: str | None = None) -> Engine:
        device = str(device or current_device())
        kind = "cuda" if device.startswith("cuda:") else device
        can_build = has_compiler() if kind == "cpu" else kind == "cuda" and has_nvrtc()
        # Without PyTorch either, the error should ask for the compiler.
        compiled = can_build or (kind in ("cpu", "cuda") and not find_spec("torch"))
        return cls(thread_count(threads), device, compiled)

    @property
    def runtime(self) -> str:
        if not self.compiled:
            return f"PyTorch on {self.device}"
        return "compiled C" if self.device == "cpu" else f"compiled CUDA on {self.device}"

    def run(self, routine: Routine, wanted: Sequence[str], **given: ArrayLike) -> list[Array]:
        """The last values of the `wanted` names, with a flat row for each trial.

        A given value has a row for each trial, or is one row that all trials share.
        """
        sizes = routine.sizes
        rows = {
            name: np.ascontiguousarray(given[name], np.float32).reshape(-1, sizes[name])
            for name in routine.needs
        }
        (count,) = np.broadcast_shapes(*(array.shape[:1] for array in rows.values()))
        if count == 0:
            return [np.empty((0, sizes[name]), np.float32) for name in wanted]
        if self.compiled and self.device == "cpu":
            return run_natively(routine, rows, wanted, count, self.threads)
        if self.compiled:
            from orbitalc.targets.cuda.routine import run_on_gpu

            return run_on_gpu(routine, rows, wanted, count, self.device)
        from orbitalc.robustness.engine_torch import run_in_torch

        return run_in_torch(routine, rows, wanted, count, self.device)
