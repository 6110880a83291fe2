"""A function of a wide whole number, as a table whose knots are spaced like floating point.

Each doubling of the input has as many knots as the last, so one rule serves a logarithm near zero
and an ELU far from it. A table has a row for inputs from zero up, and maybe one from zero down.
"""

from __future__ import annotations

import numpy as np

from orbitalc.graph import Array

# A doubling has 2^KNOT_BITS knots, and 2^BLEND_BITS places between two of them.
KNOT_BITS, BLEND_BITS = 5, 12


def knots(largest: int) -> Array:
    """The inputs that a row holds values for, up to the first above `largest`."""
    shift = max(largest.bit_length() - KNOT_BITS - 1, 0)
    numbers = np.arange((shift << KNOT_BITS) + (largest >> shift) + 2)
    shifts = np.maximum((numbers >> KNOT_BITS) - 1, 0)
    return (numbers - (shifts << KNOT_BITS)) << shifts


def interpolated(table: Array, inputs: Array) -> Array:
    sizes = np.abs(inputs)
    shifts = np.frexp(sizes >> (KNOT_BITS + 1))[1].astype(np.int64)
    # Beyond 53 bits, a float may round up to the next power of two.
    shifts -= (shifts > 0) & (sizes >> shifts < 1 << KNOT_BITS)
    numbers = (shifts << KNOT_BITS) + (sizes >> shifts) + (inputs < 0) * table.shape[1]
    rest = sizes & ((1 << shifts) - 1)
    blend = rest >> np.maximum(shifts - BLEND_BITS, 0) << np.maximum(BLEND_BITS - shifts, 0)
    below = table.take(numbers)
    return below + ((table.take(numbers + 1) - below) * blend >> BLEND_BITS)
