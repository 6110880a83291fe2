"""Chooses an engine for each stage, so that the whole is quick and fits its budget."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from orbitalc.errors import InputError
from orbitalc.targets.zcu104.hls.engines import Engine, Resources, added, engines_for, memory
from orbitalc.targets.zcu104.hls.network import Network
from orbitalc.targets.zcu104.hls.timeline import fifo_depth, trial_cycles
from orbitalc.targets.zcu104.vivado import CAPACITY, TITLES

# Without a budget, it leaves most of the device to the user's other logic if it can.
_USUAL_DSPS = CAPACITY["dsp"] // 4
# A stage's last output comes after its last input, and so adds to the trial's time in full.
_LAST_OUTPUT_WEIGHT = 16
# So much more time is worth so few of the DSPs.
_BARGAIN = 1.1, 0.7


@dataclass(frozen=True)
class Head:
    """What a core behind the network adds to its size and to a trial's time."""

    resources: Mapping[str, float] = field(default_factory=dict)
    cycles: int = 0


@dataclass(frozen=True, eq=False)
class Circuit:
    network: Network
    engines: tuple[Engine, ...]
    head: Head = field(default_factory=Head)

    @classmethod
    def choose(
        cls,
        network: Network,
        limits: Mapping[str, float],
        cycles: int | None,
        frugal: bool,
        head: Head,
    ) -> Circuit:
        """With `cycles`, the smallest that is so quick. Otherwise the quickest that fits.

        `frugal` keeps to a quarter of the DSPs, or if it cannot, to as few as it can.
        """
        fitting = _within(list(cls._from_quickest(network, head)), limits)
        if cycles:
            return _smallest_within(fitting, cycles)
        least = min(circuit.resources["dsp"] for circuit in fitting)
        most = max(_USUAL_DSPS, least) if frugal else math.inf
        allowed = [circuit for circuit in fitting if circuit.resources["dsp"] <= most]
        slowest, dsps = allowed[0].interval * _BARGAIN[0], allowed[0].resources["dsp"] * _BARGAIN[1]
        bargains = (x for x in allowed if x.interval <= slowest and x.resources["dsp"] <= dsps)
        return next(bargains, allowed[0])

    @classmethod
    def restore(cls, network: Network, layers: Sequence[Mapping[str, Any]]) -> Circuit:
        """From what `layers` gave."""
        try:
            engines = tuple(
                {(x.lanes, x.segments): x for x in engines_for(stage)}[
                    row["lanes"], row["segments"]
                ]
                for stage, row in zip(network.stages, layers, strict=True)
            )
        except (LookupError, TypeError, ValueError):
            raise InputError(
                "the artifact's report does not fit its model; compile again"
            ) from None
        return cls(network, engines)

    @classmethod
    def _from_quickest(cls, network: Network, head: Head) -> Iterator[Circuit]:
        """For each pace that all stages can keep, the fewest multipliers that keep it."""
        choices = [
            [(_pace(x), x) for x in sorted(engines_for(stage), key=_size)]
            for stage in network.stages
        ]
        quickest = max(min(pace for pace, _ in each) for each in choices)
        paces = sorted({max(pace, quickest) for each in choices for pace, _ in each})
        picks = (
            tuple(next(x for pace, x in each if pace <= most) for each in choices) for most in paces
        )
        return (cls(network, engines, head) for engines in dict.fromkeys(picks))

    @cached_property
    def resources(self) -> Resources:
        fifos = (
            memory(fifo_depth(stage), source.channels * source.format.bits)
            for stage in self.network.stages
            for source in stage.sources
        )
        totals = added(*(engine.resources for engine in self.engines), *fifos, self.head.resources)
        return {kind: math.ceil(total) for kind, total in totals.items()}

    @cached_property
    def cycles(self) -> int:
        """For one trial."""
        return trial_cycles(self.engines) + self.head.cycles

    @property
    def interval(self) -> int:
        """The least from one trial of a batch to the next."""
        return max(self.head.cycles, *(engine.busy_cycles for engine in self.engines))

    @property
    def layers(self) -> list[dict[str, Any]]:
        return [
            {
                "name": x.stage.name,
                "kind": type(x.stage).__name__,
                "steps": x.stage.steps,
                "channels": x.stage.channels,
                "format": str(x.stage.format),
                "can_saturate": x.stage in self.network.watched,
                "lanes": x.lanes,
                "segments": x.segments,
                "multipliers": x.multipliers,
                "reuse": x.reuse,
                "fifo_depth": fifo_depth(x.stage) if x.stage.sources else 0,
                "bram36": x.resources["bram36"],
                "busy_cycles": x.busy_cycles,
            }
            for x in self.engines
        ]


def _pace(engine: Engine) -> int:
    return max(engine.busy_cycles, _LAST_OUTPUT_WEIGHT * engine.write_cycles)


def _size(engine: Engine) -> tuple[int, int]:
    return engine.multipliers, engine.busy_cycles


def _within(circuits: list[Circuit], limits: Mapping[str, float]) -> list[Circuit]:
    """A refusal names every limit that must rise, and a value for it that will do."""

    def excess(circuit: Circuit) -> dict[str, float]:
        used = circuit.resources.items()
        return {kind: count / max(limits[kind], 1) for kind, count in used if count > limits[kind]}

    if fitting := [circuit for circuit in circuits if not excess(circuit)]:
        return fitting
    closest = min(circuits, key=lambda x: (len(excess(x)), max(excess(x).values())))
    needs = "; it needs ".join(
        f"about {closest.resources[kind]:,} {TITLES[kind]} at the least, and may use "
        f"{limits[kind]:,}"
        for kind in excess(closest)
    )
    raise InputError(f"the decoder needs {needs}; prune it, or allow more")


def _smallest_within(circuits: Sequence[Circuit], cycles: int) -> Circuit:
    """A trial takes at least the interval, which saves playing most of them through."""
    for circuit in reversed(circuits):
        if circuit.interval <= cycles and circuit.cycles <= cycles:
            return circuit
    quickest = circuits[0].cycles
    for circuit in circuits:
        if circuit.interval < quickest:
            quickest = min(quickest, circuit.cycles)
    raise InputError(
        f"within its budget the decoder takes about {quickest:,} cycles for a trial, "
        f"not {cycles:,}; prune it, or allow more"
    )
