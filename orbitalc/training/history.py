"""What a training run reports while it runs and when it ends."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    """`number` counts from 1 to `total`, unless the run stops early."""

    number: int
    total: int
    loss: float
    validation_loss: float | None = None
    validation_accuracy: float | None = None


Progress = Callable[[Epoch], None]


@dataclass(frozen=True)
class History:
    """`kept` is the number of the epoch whose weights were returned. 0 is the starting point."""

    epochs: tuple[Epoch, ...] = ()
    kept: int = 0
