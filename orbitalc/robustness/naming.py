"""Attacks by name, as the command line spells them: `pgd,steps=50` or `torchattacks:Square`."""

from __future__ import annotations

import json
from dataclasses import fields
from typing import Any

from orbitalc.errors import InputError
from orbitalc.robustness.assessment import Adversary
from orbitalc.robustness.attacks import Attack
from orbitalc.robustness.torch_attack import TorchAttack

_FOREIGN = "torchattacks:"


def adversary(attack: Any, **settings: Any) -> Adversary:
    """`attack` is a name, a class of torchattacks, or an attack that is ready."""
    if isinstance(attack, Attack | TorchAttack):
        if settings:
            raise InputError(f"{attack.name} has its own settings; give {min(settings)} to it")
        return attack
    if isinstance(attack, type):
        return TorchAttack(attack, **settings)
    if not isinstance(attack, str):
        raise InputError(
            "an attack must be a name or an orbitalc.TorchAttack, as in "
            f"TorchAttack(torchattacks.APGD, steps=50), not a {type(attack).__name__}"
        )
    name, *pairs = (part.strip() for part in attack.split(","))
    settings |= {key: _value(text) for key, _, text in (pair.partition("=") for pair in pairs)}
    if name.startswith(_FOREIGN):
        return TorchAttack(name.removeprefix(_FOREIGN), **settings)
    known = [field.name for field in fields(Attack)[1:]]
    if unknown := sorted(settings.keys() - known):
        raise InputError(f"{name} has no setting {unknown[0]!r}; it has {', '.join(known)}")
    return Attack(name.lower().replace("_", "-"), **settings)


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
