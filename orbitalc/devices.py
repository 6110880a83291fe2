"""Where work runs: how many cores, and the device that a command chose for all its steps."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from orbitalc.errors import InputError

CPU = "cpu"
_device = ContextVar("device", default=CPU)


def current_device() -> str:
    """As PyTorch names it."""
    return _device.get()


@contextmanager
def using(device: str) -> Iterator[None]:
    token = _device.set(str(device))
    try:
        yield
    finally:
        _device.reset(token)


def thread_count(wanted: int | None) -> int:
    """By default, every core that this process may use."""
    if wanted is None:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if wanted < 1:
        raise InputError(f"threads must be at least 1, not {wanted}")
    return wanted
