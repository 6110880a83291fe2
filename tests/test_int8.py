"""Calibration, the exported pairs, QAT, and attacks on the result."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper

import orbitalc
from orbitalc.cli import commands
from orbitalc.export import to_onnx
from orbitalc.ops.quantization import grid_of
from orbitalc.ops.term import Term, graph_of
from orbitalc.passes.differentiate import pull_back
from orbitalc.robustness.engine import Engine
from orbitalc.robustness.transfer import Transfer
from orbitalc.routine import Routine
from orbitalc.training import get_recipe
from orbitalc.training.examples import Examples
from orbitalc.training.quantizing import Qat, all_int8, in_float, mixed
from tests.decoders import balanced_eegnet
from tests.graphs import imported
from tests.support import Net, assert_close, onnx_runtime, signed_trials

NET, TRIALS, LABELS = balanced_eegnet(160)
TRAINING, TEST = slice(0, 64), slice(64, None)
DATA = {"X": TRIALS[:, 0], "y": LABELS, "session": (np.arange(160) >= 64).astype(int)}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return NET.save(tmp_path_factory.mktemp("int8") / "eegnet.onnx")


def compiled(source, output, **settings):
    usual = {"target": "jetson-int8", "data": DATA, "progress": False}
    return orbitalc.compile(source, output=output, **usual | settings)


@pytest.fixture(scope="module")
def calibrated(source):
    return compiled(source, source.parent / "calibrated")


def error(model, source):
    """The root mean square, as a share of the outputs' own."""
    (actual,), (expected,) = (onnx_runtime(one, TRIALS[TEST]) for one in (model, source))
    return np.std(actual - expected) / np.std(expected)


def int8_layers(path):
    """For each, its input's scale, and its weight with that one's scales."""
    body = onnx.load(path).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in body.initializer}
    makers = {node.output[0]: node for node in body.node}
    assert makers[body.output[0].name].op_type != "DequantizeLinear"
    for node in body.node:
        pairs = [makers.get(name) for name in node.input[:2]]
        if node.op_type in ("Conv", "Gemm") and pairs[1]:
            assert [pair.op_type for pair in pairs] == ["DequantizeLinear"] * 2
            assert all(arrays[pair.input[2]].dtype == np.int8 for pair in pairs)
            assert not any(arrays[pair.input[2]].any() for pair in pairs)
            assert all(arrays[bias].dtype == np.float32 for bias in node.input[2:])
            weight = arrays[makers[pairs[1].input[0]].input[0]]
            yield arrays[pairs[0].input[1]], weight, arrays[pairs[1].input[1]]


@pytest.mark.parametrize(("file", "count"), [("model.onnx", 1), ("model-int8.onnx", 4)])
def test_pairs_are_symmetric_with_a_scale_for_each_filter(calibrated, source, file, count):
    onnx.checker.check_model(calibrated.path / file, full_check=True)
    layers = list(int8_layers(calibrated.path / file))
    assert len(layers) == count
    for step, weight, steps in layers:
        assert step.shape == () and steps.shape == weight.shape[:1]
        levels = weight.reshape(len(weight), -1) / steps[:, None]
        np.testing.assert_allclose(levels, levels.round(), atol=1e-3)
        np.testing.assert_allclose(np.abs(levels).max(1), 127, atol=1e-3)
    assert 1e-3 < error(calibrated.path / file, source) < 0.08


def test_the_report_gives_the_exported_files_figures(calibrated, source):
    fidelity = calibrated.report["quantization"]["fidelity"]
    answers = orbitalc.load(calibrated)(TRIALS[TEST]).argmax(1)
    assert (fidelity["split"], fidelity["trials"]) == ("test", len(answers))
    assert fidelity["agreement_with_float"] == np.mean(answers == LABELS[TEST]) > 0.9
    trained = onnx_runtime(calibrated.path / "quantized.onnx", TRIALS[TEST])[0].argmax(1)
    assert fidelity["agreement_with_quantized"] == np.mean(answers == trained) > 0.97
    assert orbitalc.verify(calibrated, DATA)["passed"]


def test_test_trials_have_no_part_in_it(calibrated, source, tmp_path):
    louder = DATA["X"] * np.where(DATA["session"], 2, 1)[:, None, None]
    other = compiled(source, tmp_path, data=DATA | {"X": louder})
    for file in ("model.onnx", "model-int8.onnx", "model-fp16.onnx"):
        assert other.report["files"][file] == calibrated.report["files"][file]


@pytest.mark.parametrize("spoiled", [[0], range(0, 64, 3)], ids=["one", "a third"])
def test_calibration_withstands_artefacts(calibrated, source, tmp_path, spoiled):
    trials = DATA["X"].copy()
    trials[list(spoiled), 2, 50:60] += 400
    artifact = compiled(source, tmp_path, data=DATA | {"X": trials})
    for file in ("model.onnx", "model-int8.onnx"):
        assert error(artifact.path / file, source) < 1.5 * error(calibrated.path / file, source)


def test_filters_of_unequal_size_keep_their_precision(tmp_path):
    net, sizes = Net(16, 1, 2000), np.logspace(-3, 0, 16, dtype=np.float32).reshape(-1, 1, 1, 1)
    x = net.add("Conv", "x", net.weight(16, 16, 1, 1) * sizes)
    net.add("Conv", x, net.weight(16, 1, 1, 64) / sizes, group=16)
    source, trials = net.save(tmp_path / "net.onnx"), signed_trials(net.shape, 4)
    artifact = compiled(source, tmp_path / "out", data=trials)
    assert_close(orbitalc.load(artifact)(trials), *onnx_runtime(source, trials), 2e-2)


def test_a_layer_that_cancels_an_offset_stays_in_float(tmp_path):
    net = Net(4, 1, 400)
    weight = net.weight(8, 4, 1, 64)
    x = net.add("Conv", "x", weight - weight.mean(3, keepdims=True), name="high-pass")
    net.add("Elu", net.conv(net.add("Elu", x), 8, 8, 1, 3, name="second"))
    trials = signed_trials(net.shape, 8) + 200
    artifact = compiled(net.save(tmp_path / "net.onnx"), tmp_path / "out", data=trials)
    assert artifact.report["quantization"]["layers"] == ["second"]


def test_large_layers_all_go_to_int8(tmp_path):
    net = Net(64, 1, 2000)
    x = net.add("Relu", net.conv("x", 64, 64, 1, 15, name="first"))
    x = net.add("Relu", net.conv(x, 64, 64, 1, 15, name="second"))
    net.conv(x, 2, 64, 1, 1, name="small")
    trials = signed_trials(net.shape, 2)
    report = compiled(net.save(tmp_path / "net.onnx"), tmp_path / "out", data=trials).report
    assert report["quantization"]["layers"] == ["first", "second"]
    assert not any("does not pay" in note for note in report["notes"])


@pytest.mark.parametrize("seed", range(20))
def test_a_grid_is_found_from_the_values_alone(seed):
    random = np.random.default_rng(seed)
    levels = random.integers(-128, 128, (6, 40)) // random.integers(1, 50, (6, 1))
    levels[0] = 0
    weight = (levels * 10.0 ** random.uniform(-6, 3, (6, 1))).astype(np.float32)
    steps = grid_of(weight)[:, None]
    np.testing.assert_allclose(np.round(weight / steps).clip(-128, 127) * steps, weight, rtol=1e-5)
    weight[1] = random.standard_normal(40)
    assert grid_of(weight) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": None}, "needs --data to calibrate"),
        ({"qat": "hard"}, "there is no QAT 'hard'"),
        ({"qat": True, "target": "cpu"}, "--qat is for an INT8 target"),
        ({"qat": True, "data": TRIALS}, "labels"),
    ],
)
def test_bad_requests_get_their_reason(source, tmp_path, settings, message):
    with pytest.raises(orbitalc.InputError, match=message):
        compiled(source, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_calibration_needs_no_torch(source, tmp_path):
    np.savez(tmp_path / "data.npz", **DATA)
    code = "import sys, orbitalc as o; _, m, d, out = sys.argv; "
    code += "o.compile(m, target='jetson-int8', data=d, output=out); print('torch' in sys.modules)"
    command = [sys.executable, "-c", code, source, tmp_path / "data.npz", tmp_path / "out"]
    assert subprocess.check_output(command, text=True).strip() == "False"


def test_the_gradient_goes_straight_through_inside_the_range():
    net = Net(600)
    net.add(
        "DequantizeLinear", net.add("QuantizeLinear", "x", 0.01, np.int8(20)), 0.01, np.int8(20)
    )
    graph, trials, flows = imported(net.model()), *np.split(signed_trials((600,), 4), 2)
    result, point = Term(graph.outputs[0]), Term(graph.input)
    routine = Routine((graph_of(y=result, dx=pull_back(result, Term.given("dy", 600), point)),))
    values, gradient = Engine.choose(1).run(routine, ["y", "dx"], x=trials, dy=flows)
    np.testing.assert_array_equal(values, *onnx_runtime(net.model(), trials))
    np.testing.assert_array_equal(gradient, flows * ((trials > -1.48) & (trials < 1.07)))


def test_the_exported_graph_computes_what_was_trained():
    torch = pytest.importorskip("torch")
    from orbitalc.training.qat import QuantizedNetwork

    graph = all_int8(in_float(imported(NET.model())), TRIALS[TRAINING])
    network, trials = QuantizedNetwork(graph), torch.from_numpy(TRIALS[TEST])
    optimizer = torch.optim.Adam(network.weights.values(), 3e-3)
    for _ in range(5):
        optimizer.zero_grad()
        network(trials).square().mean().backward()
        optimizer.step()
    assert all(logarithm.grad.any() for logarithm in network.logarithms)
    (exported,) = onnx_runtime(to_onnx(network.trained_graph()), TRIALS[TEST])
    gaps = np.abs(exported - network(trials).detach().numpy())
    assert np.median(gaps) < 1e-6 and gaps.max() < 2e-2 * np.abs(exported).max()
    assert error(to_onnx(network.trained_graph()), to_onnx(graph)) > 0.1


def test_qat_learns_the_scales_and_stays_near_the_float_model(calibrated, source, tmp_path):
    pytest.importorskip("torch")
    np.savez(tmp_path / "data.npz", **DATA)
    options = ["--target", "jetson-int8", "--data", tmp_path / "data.npz", "-o", tmp_path / "out"]
    command = ["compile", source, *options, "--epochs", "20", "--qat", "--json"]
    report = json.loads(CliRunner().invoke(commands, list(map(str, command))).stdout)
    assert report["quantization"]["qat"]["method"] == "clean"
    paths = [folder / "model.onnx" for folder in (calibrated.path, tmp_path / "out")]
    ((before, _, _),), ((after, _, _),) = map(int8_layers, paths)
    assert after != before
    assert error(paths[1], source) < 0.025
    assert error(paths[1], tmp_path / "out" / "quantized.onnx") < 2e-3


@pytest.mark.parametrize("gain", [0.4, 3])
def test_qat_repairs_a_poor_calibration(source, gain):
    pytest.importorskip("torch")
    graph, examples = imported(NET.model()), Examples(TRIALS[TRAINING], LABELS[TRAINING])
    poor = mixed(graph, examples.trials * gain)
    qat = Qat(examples, Examples(TRIALS[:0], LABELS[:0]), get_recipe("default"), 0, seed=0)
    trained, _ = qat.train(poor, graph, "clean")
    assert error(to_onnx(trained), source) < 0.8 * error(to_onnx(poor), source)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_trades_changes_every_candidate_alike(source, tmp_path, recipe):
    pytest.importorskip("torch")
    artifact = compiled(source, tmp_path, qat="trades", recipe=recipe, epochs=3, eps=0.1)
    assert artifact.report["quantization"]["qat"]["method"] == "trades"
    hardened, half = artifact.path / "model.onnx", artifact.path / "model-fp16.onnx"
    assert error(hardened, half) < min(0.02, error(hardened, source))


def test_evaluate_attacks_the_exported_file_and_claims_no_certificate(calibrated, source):
    few = {"X": DATA["X"][-32:], "y": LABELS[-32:]}
    report = orbitalc.evaluate(calibrated, few, eps=0.02, all_attacks=True, progress=False)
    assert report["certified"] is None and "quantized" in report["uncertified_reason"]
    broken = {attack["name"]: attack["broken"] for attack in report["attacks"]}
    assert broken["pgd-20"] > 0 and broken["transfer-margin-20"] > 0
    answers = orbitalc.load(calibrated)(TRIALS[-32:]).argmax(1)
    assert [int(trial["answer"]) for trial in report["per_trial"]] == answers.tolist()
    # Rounding must not pass for robustness.
    in_fp32 = orbitalc.evaluate(source, few, eps=0.02, progress=False)
    assert 0 < report["robust"] <= in_fp32["robust"] + 1 / 32 < report["clean"]
    points = orbitalc.attack(calibrated, TRIALS[-32:], answers, eps=0.02)
    fooled = orbitalc.load(calibrated)(points).argmax(1) != answers
    assert abs(fooled.sum() - broken["pgd-20"]) <= 2


@pytest.mark.parametrize("target", ["jetson-fp16", "jetson-int8"])
def test_verify_makes_up_trials_at_the_scale_of_the_data(target, source, tmp_path):
    data = {"X": TRIALS[:40, 0] * 1e6, "y": LABELS[:40]}
    artifact = compiled(source, tmp_path / "out", target=target, data=data)
    assert orbitalc.verify(artifact)["error"] < 0.01


def test_a_search_attacks_a_quantized_source_by_transfer_too(calibrated, tmp_path, monkeypatch):
    names, attack = set(), Transfer.__call__
    monkeypatch.setattr(Transfer, "__call__", lambda *x: names.add(x[0].name) or attack(*x))
    model, few = calibrated.path / "quantized.onnx", {key: x[:72] for key, x in DATA.items()}
    settings = {"reductions": [0.25], "recoveries": ["none"], "sweep": [], "eps": 1e-3}
    settings |= {"target": "onnx", "workers": 1, "progress": False, "output": tmp_path / "out"}
    full = orbitalc.search(model, few, **settings).report["candidates"][0]
    assert names == {"transfer-margin-20", "transfer-apgd-ce-100"}
    assert full["test"]["certified"] is None and full["precision"] == "int8"
    with pytest.raises(orbitalc.InputError, match="already quantized"):
        orbitalc.search(model, few, precisions=["fp16"], **settings)
