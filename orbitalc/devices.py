"""Where training and attacks run. A command chooses once, and every step under it follows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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
