"""Imports the packages of the `eeg` extra."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from orbitalc.errors import MissingToolError
from orbitalc.extras import how_to_install


def eeg_module(name: str, purpose: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise MissingToolError(
            f"{purpose} needs the package {error.name!r}; {how_to_install('eeg')}"
        ) from None
