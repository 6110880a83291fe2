"""Runs CUDA on the GPU if there is one, and otherwise on the host."""

import subprocess

import numpy as np
import pytest

from orbitalc.codegen.gpu.device import GPUS
from orbitalc.robustness import engine
from orbitalc.targets import get_target
from orbitalc.targets.cuda import driver
from tests.graphs import require_programs
from tests.stand_ins.gpu import HostDevice
from tests.support import ZOO

HAS_GPU = get_target("cuda").availability().can_run
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no NVIDIA GPU")
# The two exporters' files of one architecture give the same kernels. One worker takes all of a
# model's tests, so that its tiles are chosen once.
MODELS = [
    pytest.param(name, marks=pytest.mark.xdist_group(f"cuda{at}"))
    for at, name in enumerate(ZOO)
    if HAS_GPU or "script" not in name
]


def use_device(monkeypatch, gpu="h100"):
    """A real GPU keeps its own instructions, and takes on the other's size if that is smaller."""
    if HAS_GPU:
        device, own = driver.Device(0), driver.device_at(0).gpu
        sizes = zip(vars(own).values(), vars(GPUS[gpu]).values(), strict=True)
        device.gpu = type(own)(own.capability, *[min(pair) for pair in sizes][1:])
    else:
        require_programs("g++")
        device = HostDevice(GPUS[gpu])
        monkeypatch.setattr(engine, "has_nvrtc", lambda: True)
    monkeypatch.setattr(driver, "device_at", lambda ordinal: device)
    return device


def run_schedule(function, schedule, trials, like):
    """The first output, in memory that held NaN."""
    device, output = function.device, np.full(like.shape, np.nan, np.float32)
    with device:
        memory = [device.allocate(array.nbytes) for array in (trials, output)]
        ports = tuple(handle.value for handle in memory)
        for address, array in zip(ports, (trials, output), strict=True):
            device.upload(address, array)
        function.call(ports, len(trials), schedule=schedule)()
        device.download(output, ports[1])
    return output


_MAIN = """
#include <cstdio>
#include <cstdlib>
#include <vector>
#include "model.h"
#define CHECK(call) if (auto status = (call)) return fputs(cudaGetErrorName(status), stderr), 1

int main(int, char **arguments)
{
    const size_t trials = atoi(arguments[1]);
    std::vector<float> x(trials * MODEL_INPUT_SIZE), y(trials * MODEL_OUTPUT_SIZE);
    float *input, *output;
    model_context *context;
    if (fread(x.data(), 4, x.size(), stdin) != x.size()) return 1;
    CHECK(cudaMalloc((void **)&input, 4 * x.size()));
    CHECK(cudaMalloc((void **)&output, 4 * y.size()));
    CHECK(cudaMemcpy(input, x.data(), 4 * x.size(), cudaMemcpyHostToDevice));
    CHECK(model_create(&context, 16));
    for (int repeat = 0; repeat < 3; ++repeat) {
        CHECK(cudaMemset(output, 255, 4 * y.size()));
        CHECK(model_run(context, input, output, trials, 0));
    }
    CHECK(cudaMemcpy(y.data(), output, 4 * y.size(), cudaMemcpyDeviceToHost));
    model_destroy(context);
    return fwrite(y.data(), 4, y.size(), stdout) != y.size();
}
"""


def build_program(artifact, architecture):
    """For a model named `model`. It takes a count of trials, and pipes them through as floats."""
    main, program = artifact.path.parent / "main.cpp", artifact.path.parent / "program"
    main.write_text(_MAIN)
    command = ["nvcc", "-std=c++17", f"-arch={architecture}", "-Werror=all-warnings", "-o", program]
    subprocess.run([*command, "-I", artifact.path, main, artifact.path / "model.cu"], check=True)
    return program
