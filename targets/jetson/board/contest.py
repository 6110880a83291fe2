"""Builds, checks and times a bundle's candidates, and keeps the fastest that passes."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from orbitalc.targets.jetson.board.bundle import Bundle
from orbitalc.targets.jetson.board.checking import Checked, checked_engine, engine_name, write_whole
from orbitalc.targets.jetson.board.engine import Engine
from orbitalc.targets.jetson.board.errors import BoardError, MismatchError
from orbitalc.targets.jetson.board.layers import describe_layers
from orbitalc.targets.jetson.board.machine import this_board
from orbitalc.targets.jetson.board.measuring import Method, idle_watts, measure
from orbitalc.targets.jetson.board.power import Meter
from orbitalc.targets.jetson.board.state import board_state

RESULTS_FILE = "board.json"
LEAST_AGREEMENT = 0.99
# Enough to rank engines, though not to publish.
QUICK = Method(runs=3, seconds=1.0)
_PROFILED_CALLS = 50


def hold_contest(
    bundle: Bundle,
    folder: str | Path,
    method: Method,
    meter: Meter | None = None,
    rivals: Mapping[str, Callable[[], Callable[[], object]]] | None = None,
    root: str | Path = "/",
) -> dict[str, Any]:
    """Engines are kept in `folder`. `rivals` are measured beside them, and are never kept."""
    this_board()  # without TensorRT, no candidate is at fault
    bundles = [Bundle(bundle.folder, name) for name in bundle.candidates]
    entries = {one.name: _entry(one, folder) for one in bundles}
    passing = [name for name, entry in entries.items() if entry["problem"] is None]
    if not passing:
        problems = "; ".join(f"{name}: {entry['problem']}" for name, entry in entries.items())
        built = any(entry["built"] for entry in entries.values())
        raise (MismatchError if built else BoardError)(f"no candidate passes ({problems})")
    contenders = {
        one.name: partial(_one_trial, one, Path(folder, engine_name(one)))
        for one in bundles
        if entries[one.name]["error"] is not None
    }
    state, idle = board_state(root), idle_watts(method, meter)
    say = partial(print, file=sys.stderr)
    for name, figures in measure({**contenders, **(rivals or {})}, method, meter, say).items():
        entries.setdefault(name, {"name": name, "engine": None, "problem": None}).update(figures)
    eligible = [entry for entry in entries.values() if entry["problem"] is None]
    return {
        "board": {**this_board().describe(), **state},
        "method": {**method._asdict(), "batch": 1, "includes_transfers": True},
        "power_source": meter.source if meter and idle is not None else None,
        "idle_watts": idle,
        "contenders": list(entries.values()),
        "kept": _lowest([entries[name] for name in passing], "latency_us"),
        "fastest": _lowest(eligible, "latency_us"),
        "most_frugal": _lowest(eligible, "energy_uj"),
    }


def _entry(bundle: Bundle, folder: str | Path) -> dict[str, Any]:
    """A candidate that only disagrees with the float model is still timed, as a control."""
    entry: dict[str, Any] = {"name": bundle.name, "engine": engine_name(bundle)}
    entry["agreement"], problem = bundle.agreement, None
    try:
        engine, _, error = checked_engine(bundle, folder)
    except BoardError as failure:
        built = isinstance(failure, MismatchError)
        return {**entry, "built": built, "error": None, "problem": str(failure)}
    if bundle.agreement < LEAST_AGREEMENT:
        problem = (
            f"it gives the float model's class on {bundle.agreement:.1%} of the training trials, "
            f"and {LEAST_AGREEMENT:.0%} are needed"
        )
    trial = bundle.trials[:1]
    engine.run(trial), engine.run(trial)
    entry.update(built=True, error=error, problem=problem, cuda_graph=engine.uses_graph)
    # The listing has no fixed format, and an engine is of use without it.
    with contextlib.suppress(BoardError, ValueError, LookupError, AttributeError):
        entry.update(describe_layers(engine.layers(), engine.profile(trial, _PROFILED_CALLS)))
    return entry


def _one_trial(bundle: Bundle, path: Path) -> Callable[[], object]:
    return partial(Engine(this_board(), bundle, path.read_bytes()).run, bundle.trials[:1])


def _lowest(entries: list[dict[str, Any]], figure: str) -> str | None:
    known = [(entry[figure], entry["name"]) for entry in entries if entry[figure] is not None]
    return min(known)[1] if known else None


def save_results(results: dict[str, Any], folder: str | Path) -> None:
    write_whole(Path(folder, RESULTS_FILE), json.dumps(results, indent=2).encode())


def fastest_engine(bundle: Bundle, folder: str | Path) -> Checked:
    """The engine that the last contest in `folder` kept. It holds one if anything has changed."""
    engines = [engine_name(Bundle(bundle.folder, name)) for name in bundle.candidates]
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        earlier = json.loads(Path(folder, RESULTS_FILE).read_bytes())
        if [entry["engine"] for entry in earlier["contenders"]] == engines:
            return checked_engine(Bundle(bundle.folder, earlier["kept"]), folder)
    results = hold_contest(bundle, folder, QUICK)
    save_results(results, folder)
    return checked_engine(Bundle(bundle.folder, results["kept"]), folder)
