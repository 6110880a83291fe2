"""The processors that loops can be tiled for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    name: str
    lanes: int  # floats in a vector register
    registers: int
    # On a microcontroller, spend no memory or code size on speed.
    frugal: bool = False


MACHINES = {
    machine.name: machine
    for machine in (
        Machine("avx512", 16, 32),
        Machine("avx2", 8, 16),
        Machine("sse", 4, 16),
        Machine("neon", 4, 32),
        Machine("cortex-m", 1, 32, frugal=True),
    )
}
