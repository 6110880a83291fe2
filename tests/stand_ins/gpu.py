"""A stand-in for `Device` that builds the CUDA source as C++ and runs it on the host."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from orbitalc.targets.cuda.driver import Handle
from orbitalc.targets.cuda.nvrtc import Binary, Compiler

HERE = Path(__file__).parent
_FOLDER = tempfile.TemporaryDirectory()
# Fortified jumps refuse to change stacks.
_COMPILE = [
    "g++",
    "-std=c++17",
    "-shared",
    "-fPIC",
    "-Wl,-Bsymbolic",
    "-fno-gnu-unique",
    "-U_FORTIFY_SOURCE",
    "-w",
]


def _new_file(suffix):
    return Path(tempfile.mkdtemp(dir=_FOLDER.name), f"file{suffix}")


@cache
def _scheduler():
    path = _new_file(".so")
    subprocess.run([*_COMPILE, "-O2", HERE / "gpu.cpp", "-o", path], check=True)
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


class HostDevice:
    name, ordinal, memory_bytes = "the host", 0, 2**33

    def __init__(self, gpu):
        self.gpu, self.graphs, self.compiler = gpu, 0, Compiler("g++", self.compile)

    def __enter__(self):
        pass

    def __exit__(self, *_):
        pass

    @staticmethod
    def compile(source, gpu):
        kernels = re.findall(r"(?m)^KERNEL.*?(\w+)\(const (\w+) \w+\)$", source)
        entries = [
            f'extern "C" void enter_{name}(const {kind} *words) {{ {name}(*words); }}'
            for name, kind in kernels
        ]
        # A function of an unnamed namespace's type would not be exported.
        text = "\n".join([source.replace("namespace {", "inline namespace model {"), *entries])
        library = _new_file(".so")
        checks = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
        command = [*_COMPILE, "-Og", *checks, "-include", HERE / "gpu.h", "-xc++", "-"]
        subprocess.run([*command, "-o", library], input=text.encode(), check=True)
        return Binary(library.read_bytes(), 0, 0)

    def load(self, image, launches):
        _scheduler()
        path = _new_file(".so")
        path.write_bytes(image)
        library = ctypes.CDLL(str(path))
        return [library[f"enter_{launch.name}"] for launch in launches]

    def allocate(self, size):
        memory = np.full(size + 256, 255, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % 256
        return Handle(address, lambda _: memory, size)

    def owns(self, address):
        return True

    def upload(self, address, array, stream=0):
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array, address, stream=0):
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def wait(self, stream):
        pass

    def launcher(self, kernel, launch, trials, words):
        together = launch.barrier in ("cluster", "grid")
        shape = launch.blocks, trials, launch.threads, launch.shared_bytes, together
        assert launch.shared_bytes <= self.gpu.shared_bytes and 0 < trials < 2**16
        assert launch.barrier != "grid" or launch.blocks * trials <= self.gpu.multiprocessors

        def run(stream):
            stuck = _scheduler().launch(kernel, (ctypes.c_uint64 * len(words))(*words), *shape)
            assert not stuck, f"some threads of {launch.name} never got past a barrier"

        return run

    def captured(self, launchers):
        self.graphs += 1
        return lambda stream: [launcher(stream) for launcher in launchers]
