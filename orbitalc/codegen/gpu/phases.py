"""Groups kernels into phases. Those of a phase are independent, and a barrier follows it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from orbitalc.codegen.arena import Arena, pack
from orbitalc.codegen.gpu.lowering import GpuProgram
from orbitalc.loops.nest import Buffer, Kernel, axes_of


@dataclass(frozen=True)
class Step:
    label: str
    kernel: Kernel

    @property
    def work(self) -> int:
        """About how many instructions it takes in all."""
        folds, address = self.kernel.folds, self.kernel.stores[0].target.address
        steps = len(folds) * math.prod(axis.extent for axis in folds[0].axes) if folds else 0
        points = math.prod(axis.extent for axis in axes_of(address))
        return points * (steps + len(self.kernel.expressions))


Phase = Sequence[Step]


def phases_of(program: GpuProgram, eager: bool) -> list[Phase]:
    """With `eager`, branches run side by side. That takes fewer barriers and more memory."""
    phases: list[list[Step]] = []
    written: dict[Buffer, int] = {}
    for stage in program.loops.stages:
        for kernel in stage.kernels:
            target, *loads = (access.buffer for access in kernel.accesses)
            ready = max((written[buffer] + 1 for buffer in loads if buffer in written), default=0)
            # Margins are filled beside what they surround, so that no buffer starts life early.
            at = max(ready, written.get(target, 0), 0 if eager else len(phases) - 1)
            if at == len(phases):
                phases.append([])
            phases[at].append(Step(stage.label, kernel))
            written[target] = at
    return list(phases)


def arena_of(program: GpuProgram, phases: Sequence[Phase]) -> Arena:
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for now, phase in enumerate(phases):
        for buffer in (access.buffer for step in phase for access in step.kernel.accesses):
            if buffer.kind == "scratch":
                lifetimes[buffer] = lifetimes.get(buffer, (now, now))[0], now
    return pack(lifetimes, lambda buffer: -(-buffer.size * program.element_bytes(buffer) // 4))
