"""The user's options for reading data."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from orbitalc.data.labels import as_texts
from orbitalc.errors import InputError


@dataclass(frozen=True)
class Reading:
    """Each field is the command-line option of the same name."""

    unit: str | None = None
    sfreq: float | None = None
    classes: tuple[str, ...] = ()
    electrodes: tuple[str, ...] = ()
    events: tuple[str, ...] = ()  # each is CODE, CODE=CLASS or the path of an events file
    tmin: float | None = None
    tmax: float | None = None

    def __bool__(self) -> bool:
        return self != Reading()

    def forbid_cutting(self, source: str) -> None:
        if self.events or self.tmin is not None or self.tmax is not None:
            raise InputError(
                f"{source} is already cut into trials, so --events, --tmin and --tmax do not apply"
            )

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Reading:
        """Lists may be sequences or comma-separated text, and `events` may also be a mapping."""
        given = {name: value for name, value in options.items() if value is not None}
        if unknown := sorted(given.keys() - READING_OPTIONS):
            known = ", ".join(sorted(READING_OPTIONS))
            raise InputError(f"there is no option {unknown[0]!r}; those for data are {known}")
        for name in given.keys() & {"classes", "electrodes", "events"}:
            given[name] = _items(given[name])
        return cls(**given)


READING_OPTIONS = frozenset(field.name for field in fields(Reading))


def _items(value: str | os.PathLike[str] | Iterable[Any]) -> tuple[str, ...]:
    if isinstance(value, os.PathLike):
        return (os.fspath(value),)
    if isinstance(value, str):
        return tuple(item.strip() for item in value.split(","))
    if isinstance(value, Mapping):
        return tuple(f"{code}={name}" for code, name in value.items())
    return tuple(text for item in value for text in as_texts(item))
