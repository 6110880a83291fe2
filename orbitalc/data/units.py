"""Units of voltage."""

from __future__ import annotations

from orbitalc.errors import InputError

VOLTS = {"V": 1.0, "mV": 1e-3, "uV": 1e-6, "nV": 1e-9}
_SPELLINGS = {unit.casefold(): unit for unit in VOLTS} | {
    "volt": "V",
    "millivolt": "mV",
    "microvolt": "uV",
    "nanovolt": "nV",
    "\N{GREEK SMALL LETTER MU}v": "uV",  # which the micro sign also folds to
}
_ARBITRARY = ("", "au", "a.u.", "arbitrary", "arbitrary unit", "count", "none", "unknown")


def parse_unit(text: str) -> str | None:
    """A key of `VOLTS`, or None for arbitrary units."""
    spelling = text.strip().casefold().removesuffix("s")
    if spelling not in _SPELLINGS and spelling not in _ARBITRARY:
        raise InputError(f"there is no unit {text!r}; choose from {', '.join(VOLTS)}, arbitrary")
    return _SPELLINGS.get(spelling)


def conversion(unit: str | None, wanted: str | None) -> float:
    """The factor from `unit` to `wanted`. It is 1 unless both are known."""
    return VOLTS[unit] / VOLTS[wanted] if unit and wanted else 1.0
