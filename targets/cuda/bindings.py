"""Imports NVIDIA's bindings, and turns their status codes into exceptions."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any

from orbitalc.errors import MissingToolError, OrbitalcError
from orbitalc.extras import how_to_install


class CudaError(OrbitalcError):
    """The driver refused a call."""


@cache
def binding(name: str) -> Any:
    """`driver` or `nvrtc`."""
    try:
        return import_module(f"cuda.bindings.{name}")
    except ModuleNotFoundError:
        raise MissingToolError(f"CUDA needs NVIDIA's bindings; {how_to_install('cuda')}") from None


def checked(result: tuple[Any, ...]) -> Any:
    """The first value after the status, if there is one."""
    if result[0]:
        raise CudaError(f"CUDA failed with {result[0].name}")
    return result[1] if len(result) > 1 else None


@cache
def nvrtc_version() -> tuple[int, int]:
    try:
        _, major, minor = binding("nvrtc").nvrtcVersion()
    except RuntimeError:
        raise MissingToolError(f"NVRTC was not found; {how_to_install('cuda')}") from None
    return major, minor


def has_nvrtc() -> bool:
    try:
        return bool(nvrtc_version())
    except MissingToolError:
        return False
