"""Runs a bundle with TensorRT, or imitates its arithmetic where there is none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx

from orbitalc.analysis.rounding import with_real_rounding
from orbitalc.errors import CheckError, ModelError
from orbitalc.graph import Array
from orbitalc.targets.base import Runner
from orbitalc.targets.cache import cache_folder
from orbitalc.targets.jetson.board.bundle import Bundle
from orbitalc.targets.jetson.board.checking import checked_engine
from orbitalc.targets.jetson.board.errors import BoardError, MismatchError
from orbitalc.targets.jetson.board.machine import this_board
from orbitalc.targets.onnx_runtime import OnnxRunner


class SimulatedRunner(OnnxRunner):
    runtime = "ONNX Runtime and simulated FP16 rounding"
    simulated = True

    def __init__(self, model: onnx.ModelProto, threads: int) -> None:
        super().__init__(with_real_rounding(model), threads, optimize=False)


class EngineRunner(Runner):
    def __init__(self, folder: Path) -> None:
        with as_orbitalc_errors():
            bundle = Bundle(folder)
            self._engine, self.engine_path, _ = checked_engine(bundle, engine_cache())
        super().__init__(bundle.trials.shape[1:])
        self.runtime = f"TensorRT {this_board().version}"

    def run(self, trials: Array) -> Sequence[Array]:
        with as_orbitalc_errors():
            return self._engine.run(trials)


def engine_cache() -> Path:
    """An engine is machine code, so it comes from the user's cache and never from the artifact."""
    return cache_folder("tensorrt")


@contextmanager
def as_orbitalc_errors() -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        raise CheckError(str(error)) from None
    except BoardError as error:
        raise ModelError(str(error)) from None
