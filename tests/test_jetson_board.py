"""The board script, and the target where TensorRT is installed, against stand-ins."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import orbitalc
from tests.support import Net, assert_close, onnx_runtime, signed_trials

STAND_INS = Path(__file__).parent / "stand_ins"
SHAPE = (4, 24)
ODD_NAME = 'it\'s "x" $(y) {z}'

RUN_ARTIFACT = """
import sys, numpy as np, orbitalc
from concurrent.futures import ThreadPoolExecutor
run, trials = orbitalc.load(sys.argv[1]), np.load(sys.argv[2])
assert not run.simulated and run.runtime.startswith("TensorRT")
parts = ThreadPoolExecutor(3).map(run, np.split(trials, [0, 1, 35]))
np.savez(sys.argv[3], *map(np.concatenate, zip(*parts)))
"""


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """Runs Python on a pretend board."""
    if not shutil.which("cc"):
        pytest.skip("the stand-in for the CUDA runtime needs a C compiler")
    libraries = tmp_path_factory.mktemp("cuda")
    compiler = ["cc", "-shared", "-fPIC", STAND_INS / "cudart.c", "-o", libraries / "libcudart.so"]
    subprocess.run(compiler, check=True)

    def python(*arguments, version="10.3.0", sm=87, fault="", slow="", tools=None, status=0):
        settings = {"STAND_IN_TENSORRT": version, "STAND_IN_SM": sm, "STAND_IN_FAULT": fault}
        settings |= {"PYTHONPATH": STAND_INS, "LD_LIBRARY_PATH": libraries, "STAND_IN_SLOW": slow}
        settings |= {"PATH": f"{tools}:{os.environ['PATH']}"} if tools else {}
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        done = subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    return python


def band_power(folder, batch="n", seed=0):
    """Its square overflows on microvolts unless it stays in FP32. It has two outputs."""
    net = Net(*SHAPE, batch=batch, seed=seed)
    net.input = ODD_NAME
    x = net.conv(net.input, 8, 4, 5)
    power = net.add("Add", net.add("ReduceMean", net.add("Mul", x, x), axes=[2]), 1e-6)
    features = net.add(
        "LayerNormalization", net.add("Flatten", net.add("Log", power)), net.weight(8)
    )
    return net.save(folder / "net.onnx", net.dense(features, 8, 3), features)


def bundle_script(folder, **settings):
    source = band_power(folder, **settings)
    artifact = orbitalc.compile(source, target="jetson-fp16", output=folder / "my bundle")
    return artifact.path / "build_engine.py"


def engines(script):
    return sorted(script.parent.glob("model-*.engine"))


@pytest.mark.parametrize("version", ["8.5.2.2", "8.6.2", "10.3.0", "11.4.1"])
@pytest.mark.parametrize("batch", ["n", 3])
def test_builds_and_checks(board, tmp_path, version, batch):
    script = bundle_script(tmp_path, batch=batch)
    printed = board(script, version=version).stdout
    (engine,) = engines(script)
    assert str(engine) in printed and f"with TensorRT {version}" in printed


def test_an_engine_serves_only_the_model_version_and_gpu_that_built_it(board, tmp_path):
    script = bundle_script(tmp_path)
    assert "Building" in board(script).stderr
    assert "Building" not in board(script).stderr
    engines(script)[0].write_bytes(b"damaged")
    assert "Building" in board(script).stderr
    board(script, version="10.16.2")
    board(script, sm=110)
    board(bundle_script(tmp_path, seed=1))
    assert len(engines(script)) == 4


def test_wrong_outputs_fail_and_leave_no_engine(board, tmp_path):
    script = bundle_script(tmp_path)
    vectors = dict(np.load(script.with_name("vectors.npz")))
    np.savez(script.with_name("vectors.npz"), **vectors | {"output1": vectors["output1"] * 1.02})
    assert "does not match the vectors" in board(script, status=1).stderr
    assert not engines(script)


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ({"version": "8.5.2.2", "fault": "precision"}, 1, "overflows on extreme trials"),
        ({"fault": "parse"}, 2, "cannot import Conv"),
        ({"fault": "build"}, 2, "could not build"),
        ({"version": "8.2.1"}, 2, "older than 8.5"),
        ({"sm": 0}, 2, "no CUDA-capable device"),
    ],
)
def test_failures_get_one_line(board, tmp_path, settings, status, message):
    script = bundle_script(tmp_path)
    assert message in board(script, status=status, **settings).stderr.splitlines()[-1]
    assert not engines(script)


def test_an_incomplete_bundle_is_named(board, tmp_path):
    script = bundle_script(tmp_path)
    script.with_name("vectors.npz").unlink()
    assert "vectors.npz" in board(script, status=2).stderr


def test_the_script_needs_only_what_jetpack_ships(tmp_path):
    files = list(bundle_script(tmp_path).parent.glob("*.py"))
    trees = [ast.parse(file.read_text(), feature_version=(3, 8)) for file in files]
    imports = [n for t in trees for n in ast.walk(t) if isinstance(n, ast.Import | ast.ImportFrom)]
    names = {getattr(node, "module", node.names[0].name).split(".")[0] for node in imports}
    own = {file.stem for file in files}
    assert names - sys.stdlib_module_names - own == {"numpy", "tensorrt"}


def compile_on(board, source, output, **settings):
    command = ["-m", "orbitalc", "compile", source, "--target", "jetson-fp16", "-o", output]
    return board(*command, "--json", **settings)


@pytest.mark.parametrize("batch", ["n", 1])
def test_compile_builds_the_engine_and_load_runs_it(board, tmp_path, batch):
    source, output = band_power(tmp_path, batch), tmp_path / "out"
    report = json.loads(compile_on(board, source, output).stdout)
    assert report["verification"]["runtime"] == "TensorRT 10.3.0"
    assert report["details"]["engine"]["file"] in report["files"]

    # Neither the artifact's script nor its engine is trusted.
    (output / "build_engine.py").write_text("raise SystemExit(9)")
    (output / "model.engine").write_bytes(b"other")
    trials, results = signed_trials(SHAPE, 40), tmp_path / "results.npz"
    np.save(tmp_path / "trials.npy", trials)
    assert not board("-c", RUN_ARTIFACT, output, tmp_path / "trials.npy", results).stderr
    for actual, wanted in zip(np.load(results).values(), onnx_runtime(source, trials), strict=True):
        assert_close(actual, wanted, 1e-2)


def test_compiling_again_leaves_the_scripts_engine_alone(board, tmp_path):
    script = bundle_script(tmp_path)
    board(script)
    compile_on(board, tmp_path / "net.onnx", script.parent)
    assert len(engines(script)) == 1


def test_tensorrt_without_a_gpu_is_simulated(board, tmp_path):
    report = json.loads(compile_on(board, band_power(tmp_path), tmp_path / "out", sm=0).stdout)
    assert report["details"]["engine"] is None and "no GPU" in report["notes"][-1]


def test_a_failed_build_fails_the_compile(board, tmp_path):
    source = band_power(tmp_path, seed=2)
    failed = compile_on(board, source, tmp_path / "out", fault="build", status=2)
    assert "could not build" in failed.stderr and not (tmp_path / "out").exists()
