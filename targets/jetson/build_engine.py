#!/usr/bin/env python3
"""Builds the TensorRT engine for the bundle in this folder, and checks it against the vectors.

It needs only what JetPack ships: Python 3.8 or later, numpy, tensorrt 8.5 or later, and libcudart.
Exit status: 0 if the engine passes, 1 if its outputs are wrong, 2 if it cannot be built or run.

From your own code:

    from build_engine import Bundle, checked_engine
    engine = checked_engine(Bundle(folder), folder).engine
    outputs = engine.run(trials)
"""

# orbitalc imports this module, and copies it unchanged into each bundle.
# ruff: noqa: B905

from __future__ import annotations

import argparse
import contextlib
import ctypes
import functools
import hashlib
import json
import os
import platform
import sys
import threading
import weakref
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MODEL_FILE, MANIFEST_FILE, VECTORS_FILE = "model.onnx", "bundle.json", "vectors.npz"
# An engine for a free batch axis is tuned for one trial, and takes up to this many in one call.
LARGEST_BATCH = 32

_CUDA_LIBRARIES = (
    "libcudart.so",
    "/usr/local/cuda/lib64/libcudart.so",
    *(f"libcudart.so.{version}" for version in ("13", "12", "11.0")),
)
# Values of cudaMemcpyKind and cudaDeviceAttr.
_TO_DEVICE, _TO_HOST = 1, 2
_MAJOR, _MINOR, _MULTIPROCESSORS = 75, 76, 16


class BoardError(Exception):
    """The engine cannot be built or run."""


class UnavailableError(BoardError):
    """This machine has no TensorRT that can be used."""


class MismatchError(BoardError):
    """The engine's outputs are wrong."""


class Bundle:
    def __init__(self, folder: str | Path) -> None:
        try:
            self.model = Path(folder, MODEL_FILE).read_bytes()
            manifest = json.loads(Path(folder, MANIFEST_FILE).read_bytes())
            self.input_name, self.output_names = manifest["input"], manifest["outputs"]
            self.tolerance, self.is_half = float(manifest["tolerance"]), dict(manifest["is_half"])
            with np.load(Path(folder, VECTORS_FILE), allow_pickle=False) as vectors:
                self.trials, self.extreme_trials = vectors["trials"], vectors["extreme_trials"]
                self.expected = [vectors[f"output{n}"] for n in range(len(self.output_names))]
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise BoardError(f"the bundle in {folder} is incomplete or damaged: {error}") from None


class Cuda:
    """Calls the CUDA runtime. Pointers and sizes must be passed as ctypes values."""

    def __init__(self) -> None:
        for name in _CUDA_LIBRARIES:
            with contextlib.suppress(OSError):
                self._library = ctypes.CDLL(name)
                break
        else:
            raise UnavailableError("the CUDA runtime, libcudart.so, was not found")
        self._library.cudaGetErrorString.restype = ctypes.c_char_p

    def call(self, function: str, *arguments: Any) -> None:
        status = getattr(self._library, function)(*arguments)
        if status:
            raise BoardError(f"{function}: {self._library.cudaGetErrorString(status).decode()}")

    def result(self, kind: Any, function: str, *arguments: Any) -> Any:
        """What a function writes through its first argument."""
        result = kind()
        self.call(function, ctypes.byref(result), *arguments)
        return result

    def release(self, stream: Any, buffers: dict[str, Any]) -> None:
        for buffer in buffers.values():
            self._library.cudaFree(buffer)
        self._library.cudaStreamDestroy(stream)


class Board:
    """This machine's TensorRT and GPU."""

    def __init__(self) -> None:
        try:
            import tensorrt
        except (ImportError, OSError) as error:
            absent = getattr(error, "name", None) == "tensorrt"
            problem = "is not installed" if absent else f"does not load ({error})"
            raise UnavailableError(f"TensorRT {problem}") from None
        self.trt, self.version = tensorrt, tensorrt.__version__
        if _release(tensorrt) < (8, 5):
            raise UnavailableError(f"TensorRT {self.version} is older than 8.5")
        self.cuda = Cuda()
        try:
            device = self.cuda.result(ctypes.c_int, "cudaGetDevice")
            major, minor, size = (
                self.cuda.result(ctypes.c_int, "cudaDeviceGetAttribute", attribute, device).value
                for attribute in (_MAJOR, _MINOR, _MULTIPROCESSORS)
            )
        except BoardError as error:
            raise UnavailableError(f"TensorRT has no GPU to use ({error})") from None
        self.gpu = f"SM {major}.{minor} with {size} multiprocessors on {platform.machine()}"
        self.logger = tensorrt.Logger(tensorrt.Logger.WARNING)


@functools.lru_cache(maxsize=1)
def this_board() -> Board:
    """One for the process, because TensorRT keeps the first logger that it gets."""
    return Board()


def _release(trt: Any) -> tuple[int, ...]:
    return tuple(int(part) for part in trt.__version__.split(".")[:2])


def parse(trt: Any, logger: Any, bundle: Bundle, strongly_typed: bool) -> tuple[Any, Any, Any]:
    """The builder, the network, and the parser, which owns the weights and must be kept."""
    builder = trt.Builder(logger)
    kind = "STRONGLY_TYPED" if strongly_typed else "EXPLICIT_BATCH"
    network = builder.create_network(1 << int(getattr(trt.NetworkDefinitionCreationFlag, kind)))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(bundle.model):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BoardError(f"TensorRT {trt.__version__} cannot parse {MODEL_FILE}: {errors}")
    return builder, network, parser


def float32_layers(trt: Any, network: Any, bundle: Bundle) -> Iterator[Any]:
    """The layers that come from the model's FP32 nodes.

    The parser may make several layers of one node. The last one's output takes the name of the
    node's, so walking backwards meets that name before the others.
    """
    is_half = False
    for index in reversed(range(network.num_layers)):
        layer = network.get_layer(index)
        output = layer.get_output(0)
        is_half = bundle.is_half.get(output.name, is_half)
        # Layers that compute shapes refuse a float precision.
        if (
            not is_half
            and output.dtype in (trt.float32, trt.float16)
            and not output.is_shape_tensor
        ):
            yield layer


def build(trt: Any, logger: Any, bundle: Bundle, strongly_typed: bool) -> bytes:
    """A serialized engine that keeps the model's FP32 nodes in FP32."""
    builder, network, _parser = parse(trt, logger, bundle, strongly_typed)
    config = builder.create_builder_config()
    # TF32 has FP16's mantissa, and some nodes are in FP32 because that is too short.
    config.clear_flag(trt.BuilderFlag.TF32)
    if not strongly_typed:
        # The FP16 flag alone would let TensorRT choose FP16 for any layer.
        config.set_flag(trt.BuilderFlag.FP16)
        config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
        for layer in float32_layers(trt, network, bundle):
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)
    batch, *trial = network.get_input(0).shape
    if batch < 0:
        profile = builder.create_optimization_profile()
        profile.set_shape(bundle.input_name, (1, *trial), (1, *trial), (LARGEST_BATCH, *trial))
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BoardError(f"TensorRT {trt.__version__} could not build an engine; see its log")
    return bytes(plan)


class Engine:
    """Runs a serialized engine on batches of any size, from any thread."""

    def __init__(self, board: Board, bundle: Bundle, plan: bytes) -> None:
        trt, cuda = board.trt, board.cuda
        self._runtime = trt.Runtime(board.logger)
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        _require(engine is not None, "load the engine")
        self._context = engine.create_execution_context()
        _require(self._context is not None, "prepare the engine")
        self._cuda, self._lock = cuda, threading.Lock()
        self._input, self._outputs = bundle.input_name, bundle.output_names
        self._shapes = {self._input: bundle.trials.shape[1:]}
        self._shapes.update(zip(self._outputs, (output.shape[1:] for output in bundle.expected)))
        # trt.nptype fails on TensorRT 8.5 with NumPy 1.24.
        types = {trt.float32: np.float32, trt.float16: np.float16}
        self._types = {name: types[engine.get_tensor_dtype(name)] for name in self._shapes}
        batch = engine.get_tensor_shape(self._input)[0]
        self._is_fixed, self._capacity = batch > 0, batch if batch > 0 else LARGEST_BATCH
        self._stream = cuda.result(ctypes.c_void_p, "cudaStreamCreate")
        self._buffers: dict[str, Any] = {}
        weakref.finalize(self, cuda.release, self._stream, self._buffers)
        for name in self._shapes:
            size = ctypes.c_size_t(self._zeros(name, self._capacity).nbytes)
            self._buffers[name] = buffer = cuda.result(ctypes.c_void_p, "cudaMalloc", size)
            _require(self._context.set_tensor_address(name, buffer.value), f"bind {name!r}")

    def run(self, trials: np.ndarray) -> list[np.ndarray]:
        """Every output, for trials in the model's input shape."""
        if trials.shape[1:] != self._shapes[self._input]:
            raise ValueError(f"each trial must have shape {self._shapes[self._input]}")
        results = [self._zeros(name, len(trials)) for name in self._outputs]
        with self._lock:
            for start in range(0, len(trials), self._capacity):
                some = slice(start, start + self._capacity)
                self._run_batch(trials[some], [result[some] for result in results])
        return results

    def _run_batch(self, trials: np.ndarray, results: list[np.ndarray]) -> None:
        batch = self._zeros(self._input, self._capacity if self._is_fixed else len(trials))
        batch[: len(trials)] = trials
        if not self._is_fixed:
            _require(self._context.set_input_shape(self._input, batch.shape), "take the batch")
        self._copy(self._buffers[self._input], _address(batch), batch.nbytes, _TO_DEVICE)
        _require(self._context.execute_async_v3(self._stream.value), "run the engine")
        for name, result in zip(self._outputs, results):
            self._copy(_address(result), self._buffers[name], result.nbytes, _TO_HOST)
        self._cuda.call("cudaStreamSynchronize", self._stream)

    def _copy(self, target: Any, source: Any, size: int, kind: int) -> None:
        self._cuda.call(
            "cudaMemcpyAsync", target, source, ctypes.c_size_t(size), kind, self._stream
        )

    def _zeros(self, name: str, count: int) -> np.ndarray:
        return np.zeros((count, *self._shapes[name]), self._types[name])


def _address(array: np.ndarray) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def _require(succeeded: bool, action: str) -> None:
    if not succeeded:
        raise BoardError(f"TensorRT could not {action}; see its log")


def check(engine: Engine, bundle: Bundle) -> float:
    """The largest error on the vectors, as a share of the largest output."""
    error = 0.0
    for output, expected in zip(engine.run(bundle.trials), bundle.expected):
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
    board = this_board()
    path = Path(folder, _engine_name(board, bundle))
    if path.is_file():
        with contextlib.suppress(BoardError):  # a damaged engine is built again
            engine = Engine(board, bundle, path.read_bytes())
            return Checked(engine, path, check(engine, bundle))
    print(
        f"Building an engine with TensorRT {board.version}. It can take minutes.", file=sys.stderr
    )
    plan = build(board.trt, board.logger, bundle, strongly_typed=_release(board.trt) >= (10,))
    engine = Engine(board, bundle, plan)
    error = check(engine, bundle)
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    partial.write_bytes(plan)
    partial.replace(path)
    return Checked(engine, path, error)


def _engine_name(board: Board, bundle: Bundle) -> str:
    """Differs if anything differs that an engine depends on, this script included."""
    digest = hashlib.sha256(bundle.model + Path(__file__).read_bytes())
    digest.update(json.dumps([bundle.is_half, board.version, board.gpu]).encode())
    return f"model-trt{board.version}-{digest.hexdigest()[:16]}.engine"


def main() -> int:
    layout = argparse.RawDescriptionHelpFormatter
    argparse.ArgumentParser(description=__doc__, formatter_class=layout).parse_args()
    folder = Path(__file__).resolve().parent
    try:
        bundle = Bundle(folder)
        checked = checked_engine(bundle, folder)
    except (BoardError, OSError) as error:
        print(f"{Path(__file__).name}: {error}", file=sys.stderr)
        return 1 if isinstance(error, MismatchError) else 2
    print(f"Engine: {checked.path}")
    print(
        f"Passed on {len(bundle.trials)} trials with TensorRT {this_board().version}: the error is "
        f"{checked.error:.1e} of the largest output (limit {bundle.tolerance:.0e})."
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
