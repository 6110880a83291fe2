"""The bundle, and the target on a machine without TensorRT."""

import importlib.util
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import orbitalc
from orbitalc.analysis.signals import probe_trials
from orbitalc.export import to_onnx
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.ops.quantization import reads_int8
from orbitalc.passes.canonicalize import canonicalize
from orbitalc.pipelines.source import open_source
from orbitalc.targets.jetson.board import builder
from orbitalc.targets.jetson.board.bundle import Bundle
from orbitalc.targets.jetson.respell import respell
from tests.graphs import imported
from tests.support import EEGNETS, ZOO, Net, assert_close, onnx_runtime, signed_trials

EXAMPLE = Path(__file__).parents[1] / "examples/eegnet.onnx"
without_tensorrt = pytest.mark.skipif(
    importlib.util.find_spec("tensorrt") is not None, reason="TensorRT is installed"
)

# Each follows a convolution whose result is 8 x 4 x 30.
AWKWARD = {
    "LayerNormalization": lambda net, x: net.add(
        "LayerNormalization", x, net.weight(30), net.weight(30)
    ),
    "Shape": lambda net, x: net.add(
        "Concat", *(part for _ in range(2) for part in (net.weight(1, 8, 4, 2), x)), axis=3
    ),
    "MaxPool": lambda net, x: net.add(
        "MaxPool", x, kernel_shape=[2, 3], dilations=[1, 2], strides=[1, 3], pads=[0, 1, 1, 2]
    ),
}


def awkward_net(name):
    net = Net(2, 4, 32, batch=1)
    AWKWARD[name](net, net.conv("x", 8, 2, 1, 3))
    return net


def compile_net(net, folder, **settings):
    source = net.save(folder / "net.onnx")
    return orbitalc.compile(source, target="jetson-fp16", **{"output": folder / "out", **settings})


@pytest.fixture(
    scope="module",
    params=[*((name, 0) for name in EEGNETS), *((name, 0.25) for name in ZOO)],
    ids=str,
)
def compiled(request, shared, tmp_path_factory):
    (name, share), folder = request.param, tmp_path_factory.mktemp("bundle")
    source = shared / "models" / name
    return name, orbitalc.compile(source, target="jetson-fp16", prune=share, output=folder)


@pytest.fixture
def rtx():
    """Proprietary, so never a dependency. It builds without a GPU, though not for a Jetson."""
    return pytest.importorskip("tensorrt_rtx", reason="put NVIDIA's tensorrt-rtx on PYTHONPATH")


def assert_builds(rtx, artifact):
    bundle, logger = Bundle(artifact.path), rtx.Logger(rtx.Logger.ERROR)
    for name in bundle.candidates:
        assert builder.build(rtx, logger, Bundle(artifact.path, name), strongly_typed=True)
    if bundle.int8_tensors:
        return
    # The layers that TensorRT 8 would be told to keep in FP32 are those that this parser types so.
    _builder, network, _parser = builder.parse(rtx, logger, bundle, strongly_typed=True)
    pinned = {layer.name for layer in builder.float32_layers(rtx, network, bundle)}
    assert pinned == {layer.name for layer in network if layer.get_output(0).dtype == rtx.float32}


def test_real_models_compile_and_verify(compiled):
    name, artifact = compiled
    assert orbitalc.verify(artifact)["passed"]
    model = onnx.load(artifact.path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    assert not {node.op_type for node in model.graph.node} & {"LayerNormalization", "Shape"}
    assert artifact.report["details"]["fp16_share"] > (0.6 if name in EEGNETS else 0.1)


@without_tensorrt
def test_real_models_withstand_microvolts_and_volts(compiled):
    run = orbitalc.load(compiled[1], threads=1)
    loud, quiet = signed_trials(run.input_shape, 2)
    loud = 100 * loud + 4000 * np.sin(np.arange(loud.size) / 9).reshape(loud.shape)
    for trial in (loud, quiet * 2e-5):
        trials = trial[None].astype(np.float32)
        assert_close(run(trials), onnx_runtime(compiled[1].reference, trials)[0], 2e-2)


def test_nvidia_builds_real_models(rtx, compiled):
    assert_builds(rtx, compiled[1])


def int8_artifact(source, folder, share=0):
    trials = probe_trials(open_source(source, None, None).graph, 8)
    return orbitalc.compile(source, target="jetson-int8", data=trials, prune=share, output=folder)


@pytest.mark.parametrize("name", ZOO)
def test_nvidia_builds_real_models_in_int8(rtx, shared, name, tmp_path):
    assert_builds(rtx, int8_artifact(shared / "models" / name, tmp_path))


@pytest.mark.parametrize("share", [0, 0.25, 0.5])
def test_nvidia_lists_few_layers_for_eegnet(rtx, share, tmp_path):
    from benchmarks.tensorrt_layers import Builder

    artifact, listing = int8_artifact(EXAMPLE, tmp_path, share), Builder()
    described = artifact.report["details"]["candidates"]
    layers = {n: listing.layers((tmp_path / c["file"]).read_bytes()) for n, c in described.items()}
    assert len(layers["fp16"]) <= 8 and len(layers["mixed"]) <= 11 < len(layers["int8"])
    assert not any(layer.pads for layer in (*layers["fp16"], *layers["mixed"]))
    assert [layer.taps for layer in layers["mixed"] if layer.reads == "Int8"] == [64]
    for name, own in layers.items():
        estimate = described[name]["estimate"]
        assert abs(estimate["kernels"] - len(own)) <= 1
        assert estimate["padded_macs"] == pytest.approx(sum(x.macs for x in own), rel=0.01)


def test_eegnet_gets_its_long_filter_in_int8(tmp_path):
    artifact = int8_artifact(EXAMPLE, tmp_path)
    layers = imported(onnx.load(artifact.path / "model.onnx")).nodes
    assert [node.constants[0].shape for node in layers if reads_int8(node)] == [(16, 16, 1, 64)]


@pytest.mark.parametrize("name", AWKWARD)
def test_nvidia_builds_respelled_operators(rtx, name, tmp_path):
    assert_builds(rtx, compile_net(awkward_net(name), tmp_path))


@pytest.mark.parametrize("name", AWKWARD)
def test_respelling(name):
    model, trials = awkward_net(name).model(), signed_trials((2, 4, 32))
    graph = canonicalize(from_onnx(model))
    before, after = to_onnx(graph), to_onnx(respell(graph))
    assert name in {node.op_type for node in before.graph.node}
    assert name not in {node.op_type for node in after.graph.node}
    assert_close(onnx_runtime(after, trials)[0], onnx_runtime(model, trials)[0])


@without_tensorrt
@pytest.mark.parametrize("folder", ["plain", "-it's $(a b)"])
def test_notes_give_the_command_for_the_board(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    artifact = compile_net(awkward_net("MaxPool"), tmp_path, output=folder)
    reason, command = artifact.report["notes"][-1].split(" run: ")
    assert "No engine was built, because TensorRT is not installed" in reason
    assert shlex.split(command) == ["python3", f"./{folder}/build_engine.py"]
    assert {"model.onnx", "bundle.json", "vectors.npz", "build_engine.py"} <= {
        path.name for path in artifact.path.iterdir()
    }


@without_tensorrt
def test_the_runner_is_simulated_and_overflows_as_fp16_does(tmp_path):
    trials = signed_trials((2, 4, 32))
    run = orbitalc.load(compile_net(awkward_net("MaxPool"), tmp_path, data=trials))
    assert run.simulated
    assert np.isfinite(run(trials)).all() and not np.isfinite(run(trials * 1e6)).all()


def test_vectors_hold_the_fp32_outputs(tmp_path):
    artifact = compile_net(awkward_net("LayerNormalization"), tmp_path)
    bundle = Bundle(artifact.path)
    assert_close(bundle.expected[0], onnx_runtime(artifact.reference, bundle.trials)[0], 1e-5)
    assert np.abs(bundle.extreme_trials).max() > 5000


@without_tensorrt
@pytest.mark.parametrize(
    ("name", "deviation", "count"), [("EEGNet", 1, 8000), ("ShallowConvNet", 30, 1000)]
)
def test_classes_agree_on_recorded_eeg(shared, tmp_path, name, deviation, count):
    source = shared / "models" / "zoo" / f"{name}.batchnorm.onnx"
    half, full = (
        orbitalc.load(orbitalc.compile(source, target=target, output=tmp_path / target), threads=1)
        for target in ("jetson-fp16", "onnx")
    )
    _, electrodes, samples = half.input_shape
    recorded = np.load(shared / "data" / "eeg" / "physionet_imagery.npz")["X"][:, :electrodes]
    recorded = np.concatenate(recorded - recorded.mean(2, keepdims=True), 1)
    recorded = (recorded * deviation / recorded.std()).astype(np.float32)
    starts = np.linspace(0, recorded.shape[1] - samples, count).astype(int)
    trials = (recorded[None, :, start : start + samples] for start in starts)
    assert np.mean([half(x).argmax() == full(x).argmax() for x in trials]) >= 0.999
