"""The spelling that C and CUDA have in common."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def c_float(value: float) -> str:
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if np.isfinite(single):
        return f"{single!s}f"
    return "NOT_A_NUMBER" if np.isnan(single) else f"{'-' * (value < 0)}INFINITE"


def c_sum(terms: Sequence[tuple[str, int]], offset: int = 0) -> str:
    parts = [name if step == 1 else f"{name} * {step}" for name, step in terms if step]
    return " + ".join([*parts, str(offset)] if offset or not parts else parts)


def c_call(function: str, arguments: Sequence[str]) -> str:
    if function in _OPERATORS:
        return f" {_OPERATORS[function]} ".join(arguments)
    return f"op_{function}({', '.join(arguments)})"


def c_comment(text: str) -> str:
    """Text from a user's file, reduced to characters that cannot end or continue a comment."""
    return re.sub(r"[^A-Za-z0-9_./:=, -]", "_", text)[:100]
