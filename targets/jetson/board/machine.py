"""This machine's TensorRT, CUDA runtime and GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import platform
from typing import Any

from orbitalc.targets.jetson.board.errors import BoardError, UnavailableError

_CUDA_LIBRARIES = (
    "libcudart.so",
    "/usr/local/cuda/lib64/libcudart.so",
    *(f"libcudart.so.{version}" for version in ("13", "12", "11.0")),
)
# Values of cudaDeviceAttr.
_MAJOR, _MINOR, _MULTIPROCESSORS = 75, 76, 16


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

    def attempt(self, function: str, *arguments: Any) -> int:
        """The status, which is 0 for success."""
        return int(getattr(self._library, function)(*arguments))

    def call(self, function: str, *arguments: Any) -> None:
        status = self.attempt(function, *arguments)
        if status:
            raise BoardError(f"{function}: {self._library.cudaGetErrorString(status).decode()}")

    def result(self, kind: Any, function: str, *arguments: Any) -> Any:
        """What a function writes through its first argument."""
        result = kind()
        self.call(function, ctypes.byref(result), *arguments)
        return result


class Board:
    def __init__(self) -> None:
        try:
            import tensorrt
        except (ImportError, OSError) as error:
            absent = getattr(error, "name", None) == "tensorrt"
            problem = "is not installed" if absent else f"does not load ({error})"
            raise UnavailableError(f"TensorRT {problem}") from None
        self.trt, self.version = tensorrt, tensorrt.__version__
        self.release = tuple(int(part) for part in self.version.split(".")[:2])
        if self.release < (8, 5):
            raise UnavailableError(f"TensorRT {self.version} is older than 8.5")
        self.cuda = Cuda()
        try:
            device = self.cuda.result(ctypes.c_int, "cudaGetDevice")
            major, minor, size = (
                self.cuda.result(ctypes.c_int, "cudaDeviceGetAttribute", attribute, device).value
                for attribute in (_MAJOR, _MINOR, _MULTIPROCESSORS)
            )
            cuda = self.cuda.result(ctypes.c_int, "cudaRuntimeGetVersion").value
        except BoardError as error:
            raise UnavailableError(f"TensorRT has no GPU to use ({error})") from None
        self.gpu = f"SM {major}.{minor} with {size} multiprocessors on {platform.machine()}"
        self.cuda_version = f"{cuda // 1000}.{cuda % 1000 // 10}"
        self.logger = tensorrt.Logger(tensorrt.Logger.WARNING)

    def describe(self) -> dict[str, str]:
        return {"tensorrt": self.version, "cuda": self.cuda_version, "gpu": self.gpu}


@functools.lru_cache(maxsize=1)
def this_board() -> Board:
    """One for the process, because TensorRT keeps the first logger that it gets."""
    return Board()
