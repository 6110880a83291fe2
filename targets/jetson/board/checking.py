"""Keeps an engine only once it has passed its vectors, beside a record of what built it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orbitalc.targets.jetson.board.builder import build
from orbitalc.targets.jetson.board.bundle import Bundle
from orbitalc.targets.jetson.board.engine import Engine
from orbitalc.targets.jetson.board.errors import BoardError, MismatchError
from orbitalc.targets.jetson.board.machine import this_board


def check(engine: Engine, bundle: Bundle) -> float:
    """The largest error on the vectors, as a share of the largest output."""
    # One at a time, as a decoder is called, which also checks the CUDA graph.
    alone = map(np.concatenate, zip(*(engine.run(trial[None]) for trial in bundle.trials)))
    error = 0.0
    for output, expected in zip([*alone, *engine.run(bundle.trials)], bundle.expected * 2):
        defined = np.isfinite(expected)
        gap = np.abs(output[defined].astype(float) - expected[defined]).max(initial=0)
        scale = np.abs(expected[defined]).max(initial=np.finfo(np.float32).tiny)
        error = max(error, float(gap / scale) if np.isfinite(gap) else np.inf)
    if error > bundle.tolerance:
        raise MismatchError(
            f"the engine does not match the vectors: the error is {error:.2g} of the largest "
            f"output, and {bundle.tolerance:.2g} is allowed"
        )
    if not all(np.isfinite(output).all() for output in engine.run(bundle.extreme_trials)):
        raise MismatchError("the engine overflows on extreme trials that the model withstands")
    return error


class Checked(NamedTuple):
    engine: Engine
    path: Path
    error: float


def checked_engine(bundle: Bundle, folder: str | Path) -> Checked:
    """An engine that passes the check. It is kept in `folder`, and built unless it is there."""
    board, path = this_board(), Path(folder, engine_name(bundle))
    if path.is_file():
        with contextlib.suppress(BoardError):  # a damaged engine is built again
            engine = Engine(board, bundle, path.read_bytes())
            return Checked(engine, path, check(engine, bundle))
    message = f"Building {bundle.file} with TensorRT {board.version}. It can take minutes."
    print(message, file=sys.stderr)
    plan = build(board.trt, board.logger, bundle, strongly_typed=board.release >= (10,))
    engine = Engine(board, bundle, plan)
    error = check(engine, bundle)
    write_whole(path.with_suffix(".json"), _record(bundle))
    write_whole(path, plan)
    return Checked(engine, path, error)


def engine_name(bundle: Bundle) -> str:
    stem, digest = Path(bundle.file).stem, _sha(_record(bundle))[:16]
    return f"{stem}-trt{this_board().version}-{digest}.engine"


def _record(bundle: Bundle) -> bytes:
    """Everything that an engine depends on."""
    inputs = {
        "model": bundle.model,
        "precisions": json.dumps([bundle.is_half, bundle.int8_tensors]).encode(),
        "builder": Path(build.__code__.co_filename).read_bytes(),
    }
    checksums = {f"{name}_sha256": _sha(content) for name, content in inputs.items()}
    return json.dumps({**this_board().describe(), **checksums}, indent=2).encode()


def _sha(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_whole(path: Path, content: bytes) -> None:
    """Another process sees all of the file, or none."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    partial.write_bytes(content)
    partial.replace(path)
