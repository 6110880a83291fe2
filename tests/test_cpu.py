"""The cpu target, through `orbitalc.load` and as C that a user builds."""

import math
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import orbitalc
from orbitalc.codegen import lower
from orbitalc.codegen.fft import transform
from orbitalc.codegen.striped_conv import Plan
from tests.decoders import eegnet
from tests.graphs import STRICT, require_programs, run_as_program
from tests.support import Net, assert_close, onnx_runtime, signed_trials


def build(net, folder, name="net", **options):
    path = net.save(folder / f"{name}.onnx")
    return orbitalc.compile(path, target="cpu", output=folder / "out", **options)


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    net = eegnet(electrodes=9, samples=700, temporal=5, taps=64)
    trials = signed_trials(net.shape, 70)
    return build(net, tmp_path_factory.mktemp("cpu")), trials, onnx_runtime(net.model(), trials)[0]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("count", [1, 2, 70])
def test_any_batch_size(count, threads, decoder):
    artifact, trials, expected = decoder
    assert_close(orbitalc.load(artifact, threads)(trials[:count]), expected[:count])


def test_arrays_as_users_hold_them(decoder):
    artifact, trials, _ = decoder
    run, one = orbitalc.load(artifact), trials[:1]
    frozen = one.copy()
    frozen.flags.writeable = False
    forms = [
        frozen,
        np.asfortranarray(one),
        one.astype(float),
        one.astype(">f4"),
        one[:, 0],
        one.tolist(),
    ]
    for form in forms:
        np.testing.assert_array_equal(run(form), run(one))
    assert run(trials[:0]).shape == (0, 3)
    with pytest.raises(orbitalc.InputError, match="trials x 1 x 9 x 700"):
        run(one.swapaxes(2, 3))


def test_threads_do_not_disturb_each_other(decoder):
    artifact, trials, _ = decoder
    run = orbitalc.load(artifact)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run, [trials[at % 70][None] for at in range(1400)]))
    np.testing.assert_array_equal(np.concatenate(results), np.tile(run(trials), (20, 1)))


def test_a_nan_in_one_trial_shows_in_that_trial_alone(decoder):
    artifact, trials, expected = decoder
    spoiled = trials[:3].copy()
    spoiled[1, 0, 4, 300] = np.nan
    outputs = orbitalc.load(artifact, threads=1)(spoiled)
    assert np.isnan(outputs[1]).all()
    assert_close(outputs[::2], expected[:3:2])


def test_the_object_file_needs_no_library_and_has_no_writable_data(decoder, tmp_path):
    require_programs("gcc", "nm")
    command = ["gcc", "-O2", *STRICT, "-c", decoder[0].path / "model.c", "-o", tmp_path / "model.o"]
    subprocess.run(command, check=True)
    listing = subprocess.check_output(["nm", tmp_path / "model.o"], text=True).splitlines()
    symbols = [line.split()[-2:] for line in listing]
    # Compilers may turn a plain fill or copy into these, even for bare metal.
    assert {name for kind, name in symbols if kind == "U"} <= {"memset", "memcpy"}
    assert {kind.lower() for kind, _ in symbols} <= {"t", "r", "u"}


def test_the_header_serves_cpp(decoder):
    require_programs("g++")
    subprocess.run(
        ["g++", "-fsyntax-only", "-Wall", "-Werror", decoder[0].path / "model.h"], check=True
    )


def test_loading_runs_no_code_from_the_artifact(decoder, tmp_path, monkeypatch):
    artifact, trials, expected = decoder
    moved = shutil.copytree(artifact.path, tmp_path / "moved")
    (moved / "model.c").write_text("#error this file must not be built")
    monkeypatch.setenv("ORBITALC_CACHE", str(tmp_path / "cache"))
    assert_close(orbitalc.load(moved)(trials), expected)
    with pytest.raises(orbitalc.CheckError, match=r"model\.c"):
        orbitalc.verify(moved)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs x86-64")
def test_another_processor_gets_its_own_build(decoder, tmp_path, monkeypatch):
    artifact, trials, expected = decoder
    monkeypatch.setenv("ORBITALC_CACHE", str(tmp_path))
    for compiler in ("env cc", "cc -march=x86-64"):
        monkeypatch.setenv("CC", compiler)
        assert_close(orbitalc.load(artifact)(trials), expected)
    assert len(list(tmp_path.glob("cpu/*.so"))) == 2


def test_without_a_compiler_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(orbitalc.MissingToolError, match="install GCC or Clang"):
        build(eegnet(), tmp_path)


def test_names_stay_text(tmp_path):
    net = Net(2, 20)
    net.input = '*/ #error "input"\\\n'
    net.add("Relu", net.conv(net.input, 3, 2, 3, name="*/\n#error ??/"), name="<script>é")
    artifact, trials = build(net, tmp_path, name="9 $(ü) {{ x }}"), signed_trials(net.shape)
    assert artifact.report["details"]["prefix"] == "model_9_x"
    actual = run_as_program(artifact, trials, tmp_path, ["cc"])
    assert_close(actual, onnx_runtime(net.model(), trials)[0].reshape(3, -1))


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("size", [8, 12, 16, 24, 32, 48, 64, 96, 128])
def test_every_fft_block_convolves(size, width, tmp_path, monkeypatch):
    """Two partitions with the longest last one, whatever the cost model would choose."""
    net = Net(4, 2, 301 + 2 * size)
    net.conv("x", 6, 2, 1, size + 1, group=2, dilations=[1, 2])

    def plan(node, machine, *_):
        return Plan(-(-301 // machine.lanes), transform(size, width), size // 2, 2)

    monkeypatch.setattr(lower, "choose_plan", plan)
    monkeypatch.setenv("ORBITALC_CACHE", str(tmp_path / "cache"))
    trials = signed_trials(net.shape)
    assert_close(
        orbitalc.load(build(net, tmp_path))(trials), *onnx_runtime(net.model(), trials), 5e-6
    )


FUNCTIONS = {
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Erf": np.vectorize(math.erf),
    "Exp": np.exp,
    "Log": np.log,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}


@pytest.mark.parametrize("cpu", ["native", "cortex-m"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate_from_tiny_to_huge(name, cpu, tmp_path):
    sizes = np.concatenate([np.logspace(-40, 38, 2000), np.linspace(0, 87, 4000), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    net = Net(len(x))
    net.add(name, "x")
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(float)).astype(np.float32)
    actual = orbitalc.load(build(net, tmp_path, cpu=cpu))(x[None])[0]
    np.testing.assert_allclose(
        actual, expected, rtol=1e-5 if name == "Softplus" else 2e-6, atol=1e-37
    )
