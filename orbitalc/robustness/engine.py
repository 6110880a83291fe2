"""Runs routines: as compiled C where there is a compiler, and otherwise on the torch.fx view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from numpy.typing import ArrayLike

from orbitalc.graph import Array
from orbitalc.routine import Routine
from orbitalc.targets.base import thread_count
from orbitalc.targets.cpu.routine import run_natively
from orbitalc.targets.cpu.toolchain import has_compiler


@dataclass(frozen=True)
class Engine:
    """`device` is PyTorch's name for where to run, or None for compiled C."""

    threads: int
    device: str | None

    @classmethod
    def choose(cls, threads: int | None = None, device: str = "cpu") -> Engine:
        # With neither a compiler nor PyTorch, the error should ask for the compiler.
        native = device == "cpu" and (has_compiler() or not find_spec("torch"))
        return cls(thread_count(threads), None if native else device)

    @property
    def runtime(self) -> str:
        return f"PyTorch on {self.device}" if self.device else "compiled C"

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
        if self.device is None:
            return run_natively(routine, rows, wanted, count, self.threads)
        from orbitalc.robustness.engine_torch import run_in_torch

        return run_in_torch(routine, rows, wanted, count, self.device)
