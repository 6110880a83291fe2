#!/usr/bin/env python3
"""Builds the TensorRT engines for the bundle in this folder, and checks them against its vectors.
If there are several candidates, it times them and keeps the fastest that passes.

It needs only what JetPack ships, and changes no setting of the board.
Exit status: 0 if an engine passes, 1 if outputs are wrong, 2 if none can be built or run.

From your own code:

    from build_engine import Bundle, fastest_engine
    engine = fastest_engine(Bundle(folder), folder).engine
    outputs = engine.run(trials)
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from orbitalc.targets.jetson.board.bundle import Bundle
from orbitalc.targets.jetson.board.checking import checked_engine
from orbitalc.targets.jetson.board.contest import QUICK, fastest_engine, hold_contest, save_results
from orbitalc.targets.jetson.board.errors import BoardError, MismatchError
from orbitalc.targets.jetson.board.machine import this_board
from orbitalc.targets.jetson.board.measuring import Method
from orbitalc.targets.jetson.board.power import find_meter
from orbitalc.targets.jetson.board.summary import lines

__all__ = ["BoardError", "Bundle", "MismatchError", "checked_engine", "fastest_engine"]

_FOLDER = Path(__file__).resolve().parent


def load_data() -> Iterator[dict[str, np.ndarray]]:
    """The vectors' trials, for Polygraphy's --data-loader-script."""
    bundle = Bundle(_FOLDER)
    for trial in bundle.trials:
        yield {bundle.input_name: trial[None]}


def _options() -> argparse.Namespace:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument(
        "--bench", action="store_true", help="measure power and energy too, in five runs of 60 s"
    )
    parser.add_argument("--seconds", type=float, metavar="S", help="the length of each run")
    parser.add_argument(
        "--root", default="/", metavar="DIR", help="where the board's /sys is, from a container"
    )
    options = parser.parse_args()
    if options.seconds is not None and not 0 < options.seconds < math.inf:
        parser.error("--seconds must be above zero")
    return options


def _run(options: argparse.Namespace) -> None:
    bundle = Bundle(_FOLDER)
    if options.bench or len(bundle.candidates) > 1:
        method, meter = (Method(), find_meter(options.root)) if options.bench else (QUICK, None)
        method = method._replace(seconds=options.seconds or method.seconds)
        results = hold_contest(bundle, _FOLDER, method, meter, root=options.root)
        for line in lines(results):
            print("".join(c if c.isprintable() else "?" for c in line))
        save_results(results, _FOLDER)
        bundle = Bundle(_FOLDER, results["kept"])
    checked = checked_engine(bundle, _FOLDER)
    print(f"Engine: {checked.path}")
    print(
        f"Passed on {len(bundle.trials)} trials with TensorRT {this_board().version}: the error is "
        f"{checked.error:.1e} of the largest output (limit {bundle.tolerance:.0e})."
    )


def main() -> int:
    try:
        _run(_options())
    except (BoardError, OSError) as error:
        print(f"{Path(__file__).name}: {error}", file=sys.stderr)
        return 1 if isinstance(error, MismatchError) else 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
