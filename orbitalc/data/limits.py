"""How much data one source may hold. Each limit is checked before the memory is asked for."""

from __future__ import annotations

import math
from collections.abc import Sequence

from orbitalc.errors import InputError

# Over three times 10,000 trials of 128 electrodes x 30 s at 1 kHz.
MAX_VALUES = 2**37
MAX_TRIALS = 10_000_000
# Of an array beside the trials, such as their labels.
MAX_FACT_BYTES = 2**28


def check_trials(shape: Sequence[int], source: str) -> None:
    values = math.prod(size or 1 for size in shape)
    if values > MAX_VALUES or math.prod(shape[:1]) > MAX_TRIALS:
        raise InputError(
            f"{source} has the shape {tuple(shape)}, past the limit of {MAX_TRIALS:,} trials or "
            f"{MAX_VALUES:,} values; use fewer or shorter trials"
        )


def out_of_memory(source: str, error: MemoryError) -> InputError:
    cause = f" ({error})" if str(error) else ""
    return InputError(f"{source} does not fit in memory{cause}; use fewer or shorter trials")
