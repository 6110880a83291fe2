"""Latency, throughput, power and energy, by one method for whatever can be called."""

from __future__ import annotations

import contextlib
import time
from array import array
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from orbitalc.targets.jetson.board.power import Meter

_LONGEST_WARM_UP, _LONGEST_IDLE = 2.0, 10.0


class Method(NamedTuple):
    """By default, the ORBITAL paper's."""

    runs: int = 5
    seconds: float = 60.0


def measure(
    contenders: Mapping[str, Callable[[], Callable[[], object]]],
    method: Method,
    meter: Meter | None,
    progress: Callable[[str], object] = lambda _: None,
) -> dict[str, dict[str, Any]]:
    """For each contender, every run's figures, their means, and their standard deviations.

    A contender loads its model and returns a call that decodes one trial. Each run loads it
    afresh, and contenders take turns, so that the board's warming affects them alike.
    """
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in contenders}
    for number in range(1, method.runs + 1):
        for name, load in contenders.items():
            progress(f"Run {number} of {method.runs}: {name}, {method.seconds:g} s.")
            runs[name].append(_run(load(), method.seconds, meter))
    return {name: _summary(own) for name, own in runs.items()}


def idle_watts(method: Method, meter: Meter | None) -> float | None:
    if meter is None:
        return None
    with meter.sampling() as watts:
        time.sleep(min(method.seconds, _LONGEST_IDLE))
    return float(np.median(watts)) if watts else None


def _run(call: Callable[[], object], seconds: float, meter: Meter | None) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        sampled = stack.enter_context(meter.sampling()) if meter else []
        call(), call()  # an engine captures its graph in the second
        _repeat(call, min(seconds / 10, _LONGEST_WARM_UP))
        first = len(sampled)
        ends = _repeat(call, seconds)
        watts = sampled[first:]
    latencies, elapsed = np.diff(ends) * 1e6, ends[-1] - ends[0]
    power = float(np.mean(watts)) if watts else None
    return {
        "latency_us": float(np.median(latencies)),
        "latency_p99_us": float(np.percentile(latencies, 99)),
        "trials_per_second": len(latencies) / elapsed,
        "watts": power,
        "energy_uj": power and power * elapsed * 1e6 / len(latencies),
    }


def _repeat(call: Callable[[], object], seconds: float) -> array[float]:
    """The time at the start, and after each call."""
    ends = array("d", [time.perf_counter()])
    while ends[-1] - ends[0] < seconds:
        call()
        ends.append(time.perf_counter())
    return ends


def _summary(runs: list[dict[str, Any]]) -> dict[str, Any]:
    figures = {key: [run[key] for run in runs if run[key] is not None] for key in runs[0]}
    means = {key: float(np.mean(values)) if values else None for key, values in figures.items()}
    deviations = {
        key: float(np.std(values, ddof=1)) for key, values in figures.items() if len(values) > 1
    }
    return {**means, "deviations": deviations, "runs": runs}
