"""Runs a bundle with TensorRT, or imitates its arithmetic where there is none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from orbitalc.analysis.rounding import with_real_rounding
from orbitalc.errors import CheckError, ModelError
from orbitalc.frontend.onnx_file import read_onnx
from orbitalc.graph import Array
from orbitalc.targets.base import MODEL_FILE, Runner
from orbitalc.targets.cache import cache_folder
from orbitalc.targets.jetson import build_engine
from orbitalc.targets.onnx_runtime import OnnxRunner


class SimulatedRunner(OnnxRunner):
    runtime = "ONNX Runtime and simulated FP16 rounding"
    simulated = True

    def __init__(self, folder: Path, threads: int) -> None:
        model = with_real_rounding(read_onnx(folder / MODEL_FILE))
        super().__init__(model, threads, optimize=False)


class EngineRunner(Runner):
    """An engine is machine code, so it comes from the user's cache and never from the artifact."""

    def __init__(self, folder: Path) -> None:
        cache = cache_folder("tensorrt")
        with _as_orbitalc_errors():
            bundle = build_engine.Bundle(folder)
            self._engine, self.engine_path, _ = build_engine.checked_engine(bundle, cache)
        super().__init__(bundle.trials.shape[1:])
        self.runtime = f"TensorRT {build_engine.this_board().version}"

    def run(self, trials: Array) -> Sequence[Array]:
        with _as_orbitalc_errors():
            return self._engine.run(trials)


@contextmanager
def _as_orbitalc_errors() -> Iterator[None]:
    try:
        yield
    except build_engine.MismatchError as error:
        raise CheckError(str(error)) from None
    except build_engine.BoardError as error:
        raise ModelError(str(error)) from None
