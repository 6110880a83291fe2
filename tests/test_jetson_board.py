"""The board script, and the target where TensorRT is installed, against stand-ins."""

import ast
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import orbitalc
from tests.jetson_support import power_files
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
REPLAY = """
import ctypes, gc, sys, numpy as np
sys.path.insert(0, sys.argv[1])
from build_engine import Bundle, checked_engine
bundle = Bundle(sys.argv[1])
engine = checked_engine(bundle, sys.argv[1]).engine
for rows in ([0], [1], [2], [3, 4], [5], [6]):
    np.testing.assert_allclose(engine.run(bundle.trials[rows])[0], bundle.expected[0][rows], 0, .02)
    print(engine.uses_graph)
del engine
gc.collect()
print(ctypes.CDLL("libcudart.so").standInLiveObjects())
"""
FASTEST = """
import sys
sys.path.insert(0, sys.argv[1])
from build_engine import Bundle, fastest_engine
print(fastest_engine(Bundle(sys.argv[1]), sys.argv[1]).path.name)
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


@pytest.mark.parametrize("fault", ["", "capture"])
def test_repeated_calls_replay_a_graph_and_nothing_leaks(board, tmp_path, fault):
    script = bundle_script(tmp_path)
    assert board("-c", REPLAY, script.parent, fault=fault).stdout.split() == [
        *(str(replayed and not fault) for replayed in (False, True, True, False, False, True)),
        "0",
    ]


def test_an_engine_has_a_record_of_what_built_it(board, tmp_path):
    script = bundle_script(tmp_path)
    board(script, version="8.6.2")
    record = json.loads(engines(script)[0].with_suffix(".json").read_text())
    assert (record["tensorrt"], record["cuda"]) == ("8.6.2", "12.6") and "SM 8.7" in record["gpu"]
    model = script.with_name("model.onnx").read_bytes()
    assert record["model_sha256"] == hashlib.sha256(model).hexdigest()


def test_a_bundle_from_before_candidates_still_runs(board, tmp_path):
    script = bundle_script(tmp_path)
    manifest = json.loads(script.with_name("bundle.json").read_text())
    first_keys = {key: manifest[key] for key in ("input", "outputs", "tolerance", "is_half")}
    script.with_name("bundle.json").write_text(json.dumps(first_keys))
    assert "Passed" in board(script).stdout


@pytest.fixture(scope="module")
def int8_original(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("int8"), Net(*SHAPE)
    x = net.add("Elu", net.conv(net.add("Relu", net.conv("x", 8, 4, 3)), 8, 1, 5, group=8))
    net.add("Add", net.dense(x, 144, 3), np.float32([4, 0, 0]))  # no trial is near a tie
    settings = {"target": "jetson-int8", "data": signed_trials(SHAPE, 4), "output": folder / "out"}
    return orbitalc.compile(net.save(folder / "net.onnx"), **settings).path


@pytest.fixture
def int8_script(int8_original, tmp_path):
    return shutil.copytree(int8_original, tmp_path / "bundle") / "build_engine.py"


def results_of(script):
    results = json.loads(script.with_name("board.json").read_text())
    return results, {entry["name"]: entry for entry in results["contenders"]}


@pytest.mark.parametrize("version", ["8.5.2.2", "8.6.2", "10.3.0", "11.4.1"])
def test_it_says_when_fp16_is_the_fastest(board, int8_script, version):
    printed = board(int8_script, "--seconds", "0.01", version=version, slow="int8").stdout
    results, entries = results_of(int8_script)
    assert list(entries) == ["mixed", "fp16", "int8"] and results["kept"] == "fp16"
    assert all(entry["problem"] is None and entry["cuda_graph"] for entry in entries.values())
    assert "FP16 is the fastest engine that passes. INT8 does not pay" in printed
    assert f"Engine: {int8_script.with_name(entries['fp16']['engine'])}" in printed


def test_a_control_that_cannot_be_built_stops_nothing(board, int8_script):
    printed = board(int8_script, "--seconds", "0.01", slow="float", fault="int8").stdout
    assert "int8 cannot be kept: TensorRT 10.3.0 could not build model-int8.onnx" in printed
    assert "The fastest engine that passes is mixed" in printed
    chosen = board("-c", FASTEST, int8_script.parent, slow="int8")
    assert chosen.stdout.startswith("model-trt") and not chosen.stderr


def test_a_faster_candidate_that_fails_its_check_is_not_kept(board, int8_script):
    manifest = json.loads(int8_script.with_name("bundle.json").read_text())
    manifest["candidates"]["int8"]["agreement"] = 0.9
    int8_script.with_name("bundle.json").write_text(json.dumps(manifest))
    vectors = dict(np.load(int8_script.with_name("vectors.npz")))
    np.savez(int8_script.with_name("vectors.npz"), **vectors | {"output0": -vectors["output0"]})
    board(int8_script, "--seconds", "0.01", slow="float")
    results, entries = results_of(int8_script)
    assert (
        results["kept"] == "fp16" and entries["int8"]["latency_us"] < entries["fp16"]["latency_us"]
    )
    assert "does not match" in entries["mixed"]["problem"] and "90.0%" in entries["int8"]["problem"]
    failed = board(int8_script, version="11.4.1", fault="build", status=2)
    assert "no candidate passes" in failed.stderr


def tools(folder, **scripts):
    """Programs that log their arguments."""
    for name, body in scripts.items():
        (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >> "{folder}/calls"\n{body}\n')
        (folder / name).chmod(0o755)
    return folder


def test_bench_reads_the_rail_and_changes_no_setting(board, int8_script, tmp_path):
    root = power_files(tmp_path / "root")
    programs = tools(tmp_path, nvpmodel="echo NV Power Mode: MAXN_SUPER", jetson_clocks="exit 1")
    options = ["--bench", "--seconds", "0.12", "--root", root]
    printed = board(int8_script, *options, tools=programs, fault="int8").stdout
    results, entries = results_of(int8_script)
    assert (tmp_path / "calls").read_text() == "nvpmodel -q\njetson_clocks --show\n"
    assert results["idle_watts"] == 6 and results["board"]["power_mode"] == "MAXN_SUPER"
    assert "Clocks are fixed: GPU 1020 to 1020, CPU 1728 to 1728 MHz" in printed
    for entry in (entries["mixed"], entries["fp16"]):
        assert len(entry["runs"]) == 5 and entry["watts"] == 6
        for run in filter(lambda run: run["watts"], entry["runs"]):
            assert run["energy_uj"] == pytest.approx(6e6 / run["trials_per_second"])
    mixed = entries["mixed"]
    assert mixed["conversion_share"] == pytest.approx(len(mixed["conversions"]) / mixed["layers"])
    assert mixed["conversions"][0]["name"] in printed and "The most frugal is" in printed


def test_orbitalc_bench_sets_the_cpu_beside_the_engines(board, tmp_path):
    bundle, line = bundle_script(tmp_path).parent, "RAM 1/2MB VDD_IN 5000mW/4000mW VDD_SOC 9mW/9mW"
    programs = tools(tmp_path, tegrastats=f"while echo {line}; do sleep 0.01; done")
    command = ["-m", "orbitalc", "bench", bundle, "--seconds", "0.05"]
    printed = board(*command, tools=programs, slow="float").stdout
    rows = {row.split()[0]: row for row in printed.splitlines() if row}
    assert all("5.00 +- 0.00" in rows[name] for name in ("fp16", "cpu"))
    assert "The fastest of all is cpu.\nThe most frugal is cpu." in printed
    assert "--stop" not in (tmp_path / "calls").read_text() and not list(bundle.glob("*.engine"))


def test_polygraphy_takes_its_trials_from_the_script(int8_script):
    files = ["--data-loader-script", int8_script, int8_script.with_name("model.onnx")]
    code = "import sys; from polygraphy.tools import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", code, "run", *files, "--onnxrt"], capture_output=True
    )
    assert done.returncode == 0 and done.stdout.count(b"Iteration: ") == 4
