"""The GPUs that code can be scheduled for, and the threads that work on one trial."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

WARP = 32
_REGISTERS_PER_MULTIPROCESSOR, _MOST_REGISTERS = 65536, 255
_RESERVED_SHARED_BYTES = 1024


@dataclass(frozen=True)
class Gpu:
    capability: int  # 87 for sm_87
    multiprocessors: int
    shared_bytes: int  # the most that one block can have

    @property
    def architecture(self) -> str:
        return f"sm_{self.capability}"

    @property
    def largest_cluster(self) -> int:
        """Blocks that have a barrier in hardware. Only the largest chips can place 16."""
        return 1 if self.capability < 90 else 16 if self.multiprocessors >= 128 else 8

    def resident_blocks(self, shared_bytes: int) -> int:
        """How many blocks of this size one multiprocessor has the memory for."""
        room = self.shared_bytes + _RESERVED_SHARED_BYTES
        return room // (shared_bytes + _RESERVED_SHARED_BYTES)


GPUS = {
    "orin": Gpu(87, 8, 163 * 1024),
    "a100": Gpu(80, 108, 163 * 1024),
    "h100": Gpu(90, 132, 227 * 1024),
}

# What the threads of a trial wait at between two phases. At `launch`, the kernel ends.
Barrier = Literal["block", "cluster", "grid", "launch"]


@dataclass(frozen=True)
class Team:
    """The blocks that work on one trial. A multiprocessor runs `resident` blocks at a time."""

    barrier: Barrier
    blocks: int
    threads: int
    resident: int
    reserved: int = 32  # of a thread's registers, for addresses and for loads under way

    @property
    def registers(self) -> int:
        """The most that one thread can have."""
        return min(_REGISTERS_PER_MULTIPROCESSOR // (self.threads * self.resident), _MOST_REGISTERS)
