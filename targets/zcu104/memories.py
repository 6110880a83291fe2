"""What a memory takes of the device's block RAM."""

from __future__ import annotations

_BRAM18_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4), (8192, 2), (16384, 1))


def block_rams(words: int, bits: int) -> float:
    """In blocks of 36 Kb, whose halves work alone."""
    return min(-(-words // deep) * -(-bits // wide) for deep, wide in _BRAM18_SHAPES) / 2
