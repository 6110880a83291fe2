"""A compiler for EEG decoders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orbitalc.errors import CheckError, InputError, MissingToolError, ModelError, OrbitalcError

if TYPE_CHECKING:
    from orbitalc.api import (
        bench,
        compile,
        inspect,
        list_targets,
        load,
        predict,
        preprocess,
        to_torch,
        train,
        verify,
    )

__version__ = "0.1.0"
__all__ = [
    "CheckError",
    "InputError",
    "MissingToolError",
    "ModelError",
    "OrbitalcError",
    "bench",
    "compile",
    "inspect",
    "list_targets",
    "load",
    "predict",
    "preprocess",
    "to_torch",
    "train",
    "verify",
]


def __getattr__(name: str) -> Any:
    # The functions load on first use, so that `orbitalc --help` does not wait for NumPy.
    if name in __all__:
        return getattr(import_module("orbitalc.api"), name)
    raise AttributeError(f"module 'orbitalc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
