"""The settings that a search and a study share. The defaults are the paper's."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from orbitalc.errors import InputError
from orbitalc.passes.prune import Budget
from orbitalc.robustness.attacks import DEFAULT_EPS
from orbitalc.studies.results import FULL
from orbitalc.targets import get_target

RECOVERIES = {"none": "raw", "clean": "clean", "trades": "TRADES"}  # and how names spell them
PRECISIONS = ("fp32", "fp16", "int8")
_SWEEP_FACTORS = (0.5, 2)


def candidate_name(reduction: float, recovery: str, precision: str = "fp32") -> str:
    if precision != "fp32":
        return f"{candidate_name(reduction, recovery)}-{precision.upper()}"
    if reduction:
        return f"S{reduction * 100:.0f}-{RECOVERIES[recovery]}"
    return FULL if recovery == "none" else f"{FULL}-{RECOVERIES[recovery]}"


@dataclass(frozen=True)
class Procedure:
    eps: float = DEFAULT_EPS
    reductions: Sequence[float] = (0.125, 0.25, 0.375, 0.5, 0.625)
    recoveries: Sequence[str] = tuple(RECOVERIES)
    precisions: Sequence[str] = ("fp32",)  # FP32 is always tried, as the control for the others
    clean_tolerance: float = 0.03
    robust_tolerance: float = 0.02
    max_parameters: int | None = None
    max_latency_us: float | None = None
    target: str | None = None  # on which to measure latency
    sweep: Sequence[float] | None = None  # more values of eps to confirm at

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Procedure:
        """From those options that are its own. A list may also be an array or a single value."""
        given = {name: options[name] for name in options.keys() & PROCEDURE_SETTINGS}
        for name in given.keys() & {"reductions", "recoveries", "precisions", "sweep"}:
            given[name] = np.ravel(given[name]).tolist()
        return cls(**given)

    def __post_init__(self) -> None:
        if np.ndim(self.eps):
            raise InputError("eps must be one number; give the others as the sweep")
        for name in ("eps", "max_parameters", "max_latency_us"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be above zero, not {value:g}")
        if wrong := [eps for eps in self.sweep or () if not 0 < eps < math.inf]:
            raise InputError(f"each eps of the sweep must be above zero, not {wrong[0]:g}")
        for name in ("clean_tolerance", "robust_tolerance"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise InputError(f"{name} is a fraction from 0 to 1, such as 0.03, not {value:g}")
        self._check_candidates()
        self._check_target()

    def _check_candidates(self) -> None:
        choices = ", ".join(RECOVERIES)
        if unknown := [name for name in self.recoveries if name not in RECOVERIES]:
            raise InputError(f"there is no recovery {unknown[0]!r}; choose from {choices}")
        if not self.recoveries:
            raise InputError(f"give at least one recovery of {choices}")
        if unknown := [name for name in self.precisions if name not in PRECISIONS]:
            choices = ", ".join(PRECISIONS)
            raise InputError(f"there is no precision {unknown[0]!r}; choose from {choices}")
        shares = {Budget(reduction).share for reduction in self.reductions}
        if not any(shares):
            raise InputError("give at least one reduction above zero, such as 0.25")
        if len({candidate_name(share, "none") for share in shares}) < len(shares):
            raise InputError("the reductions must differ by a whole percent, which names them")

    def _check_target(self) -> None:
        if self.target is None:
            if self.max_latency_us is not None:
                raise InputError("a latency budget needs a target to measure on, such as cpu")
            return
        availability = get_target(self.target).availability()
        if self.max_latency_us is not None and not availability.can_run:
            raise InputError(
                f"a latency budget needs timings, but {self.target} does not run here, because "
                f"{availability.note}"
            )

    @property
    def other_eps(self) -> list[float]:
        usual = [self.eps * factor for factor in _SWEEP_FACTORS]
        return sorted(set(map(float, usual if self.sweep is None else self.sweep)) - {self.eps})

    @property
    def lower_precisions(self) -> list[str]:
        return [precision for precision in PRECISIONS[1:] if precision in self.precisions]

    def plan(self, reductions: Sequence[float]) -> dict[str, tuple[float, str]]:
        """The reduction and the recovery of each candidate but Full."""
        recoveries = [recovery for recovery in RECOVERIES if recovery in self.recoveries]
        pairs = ((float(share), recovery) for share in reductions for recovery in recoveries)
        return {name: pair for pair in pairs if (name := candidate_name(*pair)) != FULL}

    def describe(self) -> dict[str, object]:
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        lists = {"reductions": list(self.reductions), "recoveries": list(self.recoveries)}
        return (
            settings
            | lists
            | {"precisions": ["fp32", *self.lower_precisions], "sweep": self.other_eps}
        )


PROCEDURE_SETTINGS = frozenset(field.name for field in fields(Procedure))
