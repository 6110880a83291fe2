"""Reads the numbers among a compile's options."""

from __future__ import annotations

from orbitalc.errors import InputError
from orbitalc.targets.base import Job

_LARGEST = 2**31 - 1


def number(job: Job, name: str, low: float = 1, high: float = _LARGEST) -> float | None:
    if name not in job.options:
        return None
    try:
        if low <= (value := float(job.options[name])) <= high:
            return value
    except (TypeError, ValueError):
        pass
    ends = f"from {low:g}" + f" to {high:g}" * (high != _LARGEST)
    raise InputError(f"{name} must be a number {ends}, not {job.options[name]!r}")


def whole_number(job: Job, name: str, low: int = 1, high: int = _LARGEST) -> int | None:
    if (value := number(job, name, low, high)) and not value.is_integer():
        raise InputError(f"{name} must be a whole number, not {value:g}")
    return None if value is None else int(value)
