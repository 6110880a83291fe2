"""Attacks and certificates. They work on arrays and graphs only."""

from orbitalc.robustness.assessment import Assessor, Verdicts, assess
from orbitalc.robustness.attacks import Attack, Attacker, Found

__all__ = ["Assessor", "Attack", "Attacker", "Found", "Verdicts", "assess"]
