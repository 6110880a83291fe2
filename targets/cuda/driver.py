"""A GPU through the driver: memory, kernels, launches and graphs.

It works in the primary context, which PyTorch and CuPy use too, so all share their memory.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from orbitalc.codegen.gpu.device import Gpu
from orbitalc.codegen.gpu.program import Launch
from orbitalc.errors import InputError, MissingToolError
from orbitalc.graph import Array
from orbitalc.targets.cuda.bindings import binding, checked, nvrtc_version
from orbitalc.targets.cuda.nvrtc import nvrtc_compiler

_OLDEST_CAPABILITY = 70


class Handle:
    """Something on the device, which is released with the last reference to it."""

    def __init__(self, value: Any, release: Callable[[Any], object], size: int = 0) -> None:
        self.value, self.size = value, size
        weakref.finalize(self, release, value).atexit = False


class Device:
    """Call its methods inside `with device:`. A stream is its handle, and 0 is the default one."""

    def __init__(self, ordinal: int) -> None:
        cuda = self._cuda = _started_driver()
        if ordinal >= (count := checked(cuda.cuDeviceGetCount())):
            raise InputError(f"there is no cuda:{ordinal}; this machine has {count} GPU(s)")
        handle = checked(cuda.cuDeviceGet(ordinal))

        def fact(name: str) -> int:
            attribute = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(checked(cuda.cuDeviceGetAttribute(attribute, handle)))

        self.ordinal, self.compiler = ordinal, nvrtc_compiler()
        self.name = checked(cuda.cuDeviceGetName(100, handle)).split(b"\0")[0].decode()
        self.gpu = Gpu(
            10 * fact("COMPUTE_CAPABILITY_MAJOR") + fact("COMPUTE_CAPABILITY_MINOR"),
            fact("MULTIPROCESSOR_COUNT"),
            fact("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )
        if self.gpu.capability < _OLDEST_CAPABILITY:
            raise MissingToolError(f"{self.name} is older than sm_{_OLDEST_CAPABILITY}")
        self.memory_bytes = int(checked(cuda.cuDeviceTotalMem(handle)))
        self._context = checked(cuda.cuDevicePrimaryCtxRetain(handle))

    def __enter__(self) -> None:
        self._cuda.cuCtxPushCurrent(self._context)

    def __exit__(self, *_: object) -> None:
        self._cuda.cuCtxPopCurrent()

    def allocate(self, size: int) -> Handle:
        """Zeroed memory. Its value is its address."""
        cuda = self._cuda
        if not size:
            return Handle(0, id)
        address = int(checked(cuda.cuMemAlloc(size)))
        memory = Handle(address, partial(self._release, cuda.cuMemFree), size)
        checked(cuda.cuMemsetD8(address, 0, size))
        self.wait(0)
        return memory

    def owns(self, address: int) -> bool:
        attribute = self._cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = self._cuda.cuPointerGetAttribute(attribute, address)
        return not status and int(ordinal) == self.ordinal

    def upload(self, address: int, array: Array, stream: int = 0) -> None:
        if array.size:
            checked(self._cuda.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, stream))

    def download(self, array: Array, address: int, stream: int = 0) -> None:
        if array.size:
            checked(self._cuda.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, stream))
        self.wait(stream)

    def wait(self, stream: int) -> None:
        checked(self._cuda.cuStreamSynchronize(stream))

    def load(self, image: bytes, launches: Sequence[Launch]) -> list[Any]:
        """The kernels, which stay loaded for the life of the process."""
        cuda, kernels = self._cuda, []
        module = checked(cuda.cuModuleLoadData(image))
        for launch in launches:
            kernels.append(checked(cuda.cuModuleGetFunction(module, launch.name.encode())))
            settings = {"MAX_DYNAMIC_SHARED_SIZE_BYTES": launch.shared_bytes}
            if launch.barrier == "cluster":
                settings["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"] = 1
            for name, value in settings.items():
                attribute = getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
                checked(cuda.cuFuncSetAttribute(kernels[-1], attribute, value))
        return kernels

    def launcher(
        self, kernel: Any, launch: Launch, trials: int, words: Sequence[int]
    ) -> Callable[[Any], None]:
        """Launches on the stream that it is given. The kernel takes one struct of 64-bit words."""
        cuda, argument = self._cuda, (ctypes.c_uint64 * len(words))(*words)
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
        shape = kernel, launch.blocks, trials, 1, launch.threads, 1, 1, launch.shared_bytes
        start, last = cuda.cuLaunchKernel, [ctypes.addressof(arguments), 0]
        if launch.barrier == "grid":
            start, last = cuda.cuLaunchCooperativeKernel, last[:1]

        def run(stream: Any, _kept_alive: object = (argument, arguments)) -> None:
            checked(start(*shape, stream, *last))

        return run

    def captured(self, launchers: Sequence[Callable[[Any], None]]) -> Callable[[Any], None]:
        """The same launches as one CUDA graph."""
        cuda = self._cuda
        stream = checked(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(cuda.cuStreamBeginCapture(stream, mode))
        for launcher in launchers:
            launcher(stream)
        graph = checked(cuda.cuStreamEndCapture(stream))
        release = partial(self._release, cuda.cuGraphExecDestroy)
        executable = Handle(checked(cuda.cuGraphInstantiate(graph, 0)), release)
        checked(cuda.cuGraphDestroy(graph))
        checked(cuda.cuStreamDestroy(stream))
        return lambda stream: checked(cuda.cuGraphLaunch(executable.value, stream))

    def _release(self, function: Callable[[Any], object], value: Any) -> None:
        with self:
            self._cuda.cuCtxSynchronize()  # a launch that uses it may be under way
            function(value)


@cache
def device_at(ordinal: int) -> Device:
    return Device(ordinal)


def device_named(name: str = "cuda") -> Device:
    """`cuda` or `cuda:N`, as PyTorch names them."""
    number = "0" if name == "cuda" else name.removeprefix("cuda:")
    if not number.isdecimal():
        raise InputError(f"there is no device {name!r}; give cpu, cuda or cuda:N")
    return device_at(int(number))


def _started_driver() -> Any:
    cuda = binding("driver")
    try:
        (status,) = cuda.cuInit(0)
    except RuntimeError:
        raise MissingToolError("this machine has no NVIDIA driver") from None
    if status:
        raise MissingToolError(f"this machine has no usable NVIDIA GPU ({status.name})")
    supported, wanted = checked(cuda.cuDriverGetVersion()) // 1000, nvrtc_version()[0]
    if supported < wanted:
        raise MissingToolError(
            f"the driver supports CUDA {supported}, and NVRTC is for CUDA {wanted}; "
            f'run `pip install "cuda-bindings[all]=={supported}.*"`'
        )
    return cuda
