"""One generated source, built for other processors and run under QEMU."""

import subprocess
from pathlib import Path

import pytest

import orbitalc
from tests.decoders import eegnet
from tests.graphs import STRICT, require_programs, run_as_program
from tests.support import assert_close, onnx_runtime, signed_trials

BOARD = Path(__file__).parent / "cortex_m7"
CORTEX_M7 = ["arm-none-eabi-gcc", "-O2", "-mcpu=cortex-m7", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"]


def compiled(cpu, folder):
    net = eegnet(electrodes=22, samples=1125, temporal=8, pointwise=16, taps=64, classes=4)
    artifact = orbitalc.compile(
        net.save(folder / "eegnet.onnx"), target="cpu", cpu=cpu, output=folder / "out"
    )
    trials = signed_trials(net.shape, 2)
    assert_close(host := orbitalc.load(artifact)(trials), *onnx_runtime(net.model(), trials))
    return artifact, trials, host


@pytest.mark.parametrize("cpu", ["neon", "avx2"])
def test_aarch64_matches_the_host(cpu, tmp_path):
    require_programs("aarch64-linux-gnu-gcc", "qemu-aarch64")
    artifact, trials, host = compiled(cpu, tmp_path)
    compiler = ["aarch64-linux-gnu-gcc", "-O2", "-ffp-contract=fast", "-static"]
    assert_close(run_as_program(artifact, trials, tmp_path, compiler, ["qemu-aarch64"]), host, 1e-5)


@pytest.mark.parametrize("cpu", ["cortex-m", "avx2"])
def test_bare_metal_cortex_m7_matches_the_host(cpu, tmp_path):
    require_programs("arm-none-eabi-gcc", "qemu-system-arm")
    artifact, trials, host = compiled(cpu, tmp_path)
    linking = ["--specs=rdimon.specs", "-T", BOARD / "memory.ld", BOARD / "startup.c"]
    board = [
        "qemu-system-arm",
        "-M",
        "mps2-an500",
        "-nographic",
        "-nic",
        "none",
        "-monitor",
        "none",
    ]
    board += ["-serial", "none", "-semihosting", "-kernel"]
    actual = run_as_program(
        artifact, trials, tmp_path, [*CORTEX_M7, *linking, "-fstack-usage"], board
    )
    assert_close(actual, host, 1e-5)
    frames = [
        int(line.split()[-2]) for line in next(tmp_path.glob("*model.su")).read_text().splitlines()
    ]
    assert artifact.report["details"]["workspace_bytes"] + sum(sorted(frames)[-2:]) <= 128 * 1024


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_avx512_builds_into_wide_multiply_adds(compiler, tmp_path):
    require_programs(compiler)
    if not subprocess.check_output([compiler, "-dumpmachine"], text=True).startswith("x86_64"):
        pytest.skip("needs a compiler for x86-64")
    artifact, _, _ = compiled("avx512", tmp_path)
    command = [compiler, "-O2", "-march=skylake-avx512", "-ffp-contract=fast", *STRICT]
    subprocess.run(
        [*command, "-save-temps", "-c", artifact.path / "model.c"], cwd=tmp_path, check=True
    )
    products = [
        line for line in (tmp_path / "model.s").read_text().splitlines() if "vfmadd" in line
    ]
    assert sum("%zmm" in line for line in products) > 0.9 * len(products) > 100
