"""Says how to install an optional part, whether orbitalc came from a checkout, a wheel or git."""

from __future__ import annotations

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, requires


def how_to_install(extra: str) -> str:
    """Names the extra's own packages, since `orbitalc` on PyPI would not be this project."""
    with suppress(PackageNotFoundError):
        if packages := " ".join(f'"{package}"' for package in _packages(extra)):
            return f"run `pip install {packages}` for the {extra} extra"
    return f'run `pip install ".[{extra}]"` in the orbitalc checkout for the {extra} extra'


def _packages(extra: str) -> list[str]:
    from packaging.requirements import Requirement

    found = []
    for needed in map(Requirement, requires("orbitalc") or ()):
        marker, needed.marker = needed.marker, None
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            if needed.name == "orbitalc":
                found += [package for part in sorted(needed.extras) for package in _packages(part)]
            else:
                found.append(str(needed))
    return found
