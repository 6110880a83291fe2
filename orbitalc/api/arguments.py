"""What several functions take."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from orbitalc.data import Data, Reading
from orbitalc.data.reading import READING_OPTIONS
from orbitalc.errors import InputError

PathLike = str | os.PathLike[str]


def pop_reading(options: dict[str, Any]) -> dict[str, Any]:
    """Takes the data options out, which leaves the function's own."""
    return {name: options.pop(name) for name in READING_OPTIONS & set(options)}


def reading_of(data: Data | None, options: Mapping[str, Any]) -> Reading:
    reading = Reading.parse(options)
    if reading and data is None:
        given = next(name for name in sorted(options) if getattr(reading, name) not in (None, ()))
        raise InputError(f"--{given} describes the data, but there is no --data")
    return reading
