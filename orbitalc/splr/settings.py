"""Every setting of an SPLR-ELM, and the two recipes."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from orbitalc.errors import InputError

MOST_UNITS = 65_536
_WHOLE = {
    "epochs": (1, 10_000),
    "units": (1, MOST_UNITS),
    "hidden_bits": (1, 12),
    "filters": (1, 4096),
    "window": (1, 16),
    "taps": (2, 16),
    "pool": (1, 64),
    "input_bits": (1, 8),
    "weight_bits": (2, 16),
    "fraction_bits": (0, 15),
    "average_shift": (0, 8),
    "average_period": (1, 4096),
}


@dataclass(frozen=True)
class Settings:
    """`eta`, `clip` and `margin` are real numbers. `step`, `limit` and `lead` are as stored."""

    hidden: str = "dense"
    epochs: int = 5
    units: int = 1700
    hidden_bits: int = 1
    filters: int = 80
    window: int = 5
    taps: int = 4
    pool: int = 4
    density: float = 0.045
    input_bits: int = 5
    fixed_point: bool = True
    weight_bits: int = 8
    fraction_bits: int = 7
    eta: float = 2**-7
    clip: float = 1.0
    margin: float = 4.0
    average_shift: int = 4
    average_period: int = 64

    @classmethod
    def of(cls, recipe: str = "default", **changes: Any) -> Settings:
        """A recipe's settings, with those of the `changes` that are not None."""
        if recipe not in _RECIPES:
            raise InputError(f"there is no recipe {recipe!r}; choose from {', '.join(_RECIPES)}")
        if unknown := sorted(changes.keys() - SETTING_NAMES):
            known = ", ".join(sorted(SETTING_NAMES))
            raise InputError(f"splr-elm has no setting {unknown[0]!r}; choose from {known}")
        given = {name: value for name, value in changes.items() if value is not None}
        for_images = _FOR_IMAGES if given.get("hidden") == "conv" else {}
        return cls(**(for_images | _RECIPES[recipe] | given))

    def __post_init__(self) -> None:
        if self.hidden not in LAYER_SETTINGS:
            raise InputError(f"there is no hidden layer {self.hidden!r}; choose dense or conv")
        for name, (low, high) in _WHOLE.items():
            value = getattr(self, name)
            if not (isinstance(value, Integral) and low <= int(value) <= high):
                raise InputError(f"{name} must be a whole number from {low} to {high}, not {value}")
            object.__setattr__(self, name, int(value))
        for name, most in {"eta": 2**15, "clip": math.inf, "margin": 2**15, "density": 1}.items():
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) <= most):
                raise InputError(f"{name} must be a number from 0 to {most}, not {value}")
            object.__setattr__(self, name, min(float(value), 1e30))
        if self.fixed_point not in (True, False):
            raise InputError(f"fixed_point must be true or false, not {self.fixed_point}")
        object.__setattr__(self, "fixed_point", bool(self.fixed_point))
        if self.taps % 2:
            raise InputError(f"taps must be even, since half are subtracted, and is {self.taps}")
        if self.average_period.bit_count() > 1:
            raise InputError(f"average_period must be a power of two, not {self.average_period}")
        if not self.step:
            raise InputError(
                f"eta {self.eta:g} rounds to 0 with {self.fraction_bits} fraction bits, "
                "so nothing would be learned"
            )
        if self.step > self.limit:
            raise InputError(f"eta {self.eta:g} is larger than a weight can be")

    def _stored(self, value: float) -> float:
        scaled: float = value * 2**self.fraction_bits
        return round(scaled) if self.fixed_point else scaled

    @property
    def step(self) -> float:
        return self._stored(self.eta)

    @property
    def lead(self) -> float:
        return self._stored(self.margin)

    @property
    def limit(self) -> float:
        most = 2 ** (self.weight_bits - 1) - 1 if self.fixed_point else math.inf
        return min(self._stored(self.clip), most)

    @property
    def score_unit(self) -> float:
        """The real value of 1 in a score."""
        return 2.0 ** -(self.fraction_bits + self.average_shift)


SETTING_NAMES = frozenset(field.name for field in fields(Settings))
LAYER_SETTINGS = {
    "dense": ("units", "hidden_bits"),
    "conv": ("filters", "window", "taps", "pool", "density"),
}
_FOR_IMAGES: dict[str, Any] = {"margin": 2.0, "input_bits": 4, "weight_bits": 6}
_RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "epochs": 20,
        "hidden_bits": 9,
        "input_bits": 8,
        "weight_bits": 16,
        "fraction_bits": 8,
        "eta": 0.01,
        "clip": 16.0,
        "margin": 0.0,
        "average_shift": 0,
    },
}
