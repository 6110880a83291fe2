"""The generated CUDA against ONNX Runtime: on the GPU, or else with its threads run on the host."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import orbitalc
from orbitalc.codegen.gpu import schedule as scheduling
from orbitalc.codegen.gpu.device import Team
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.source import open_source
from orbitalc.robustness import Attack, Attacker
from orbitalc.robustness.attacks import METHODS
from orbitalc.robustness.engine import Engine
from orbitalc.targets.cuda import routine, runner
from orbitalc.targets.cuda.function import GpuFunction
from tests.cuda_support import HAS_GPU, MODELS, run_schedule, use_device
from tests.decoders import Linear, balanced_eegnet, eegnet
from tests.graphs import imported
from tests.random_graphs import RandomModel
from tests.support import FFT_MODELS, Net, assert_close, onnx_runtime, signed_trials

TEAMS = [
    Team("block", 1, 128, 4),
    Team("cluster", 8, 64, 1),
    Team("launch", 1, 128, 4),
    Team("grid", 3, 96, 1),
    Team("block", 1, 512, 1),
]


@pytest.fixture
def device(monkeypatch):
    return use_device(monkeypatch)


def compiled(net, folder, *outputs, **options):
    path = net.save(folder / "model.onnx", *outputs)
    return path, orbitalc.compile(path, target="cuda", output=folder / "out", **options)


@pytest.mark.parametrize("name", MODELS)
def test_every_schedule_of_the_zoo_matches_onnx_runtime(name, device, shared):
    path = shared / "models" / name
    graph = rewritten(open_source(path, None, None).graph)
    trials = signed_trials(graph.input.shape, 3 if HAS_GPU else 1)
    (expected,), function = onnx_runtime(path, trials), GpuFunction(graph, device)
    for schedule in function.schedules:
        actual = run_schedule(function, schedule, trials, expected)
        assert_close(actual, expected, 1e-3 if name in FFT_MODELS else 1e-4)


@pytest.mark.parametrize("seed", range(200 if HAS_GPU else 40))
def test_random_graphs_match_for_any_team(seed, device):
    net, team = RandomModel(seed), TEAMS[seed % len(TEAMS)]
    if team.barrier == "cluster" and device.gpu.largest_cluster == 1:
        pytest.skip("this GPU has no clusters")
    model, trials = net.model(*net.outputs), signed_trials(net.shape)
    (expected,) = onnx_runtime(model, trials)
    function = GpuFunction(rewritten(imported(model)), device)
    schedule = replace(function.schedules[-1], team=team)
    assert_close(run_schedule(function, schedule, trials, expected), expected)


@pytest.mark.parametrize("length", [2049, 4096, 5003])
@pytest.mark.parametrize("kind", ["ReduceMax", "ReduceMean"])
def test_a_long_reduction_is_shared_among_warps(kind, length, device, tmp_path):
    net = Net(3, length)
    net.add("Tanh", net.add(kind, net.add("Abs", "x"), axes=[2]))
    path, artifact = compiled(net, tmp_path)
    trials = signed_trials(net.shape) / 4
    trials[0, 0, -1] = trials[1, 2, 0] = 3
    assert artifact.report["details"]["schedules"][-1]["phases"] == 2
    assert_close(orbitalc.load(artifact)(trials), *onnx_runtime(path, trials))


@pytest.mark.parametrize("scale", [1e-6, 1e-2, 0.1, 1, 30])
def test_elu_is_accurate_at_any_scale(scale, device, tmp_path):
    net = Net(2000)
    net.add("Elu", "x")
    trials = -np.abs(signed_trials(net.shape)) * np.float32(scale)
    actual = orbitalc.load(compiled(net, tmp_path)[1])(trials)
    np.testing.assert_allclose(actual, np.expm1(trials.astype(float)), rtol=5e-6)


@pytest.mark.parametrize("gpu", ["orin", "h100"])
def test_any_batch_size_and_several_outputs(gpu, monkeypatch, tmp_path):
    use_device(monkeypatch, gpu)
    monkeypatch.setattr(runner, "_STAGING_BYTES", 250_000)
    net = eegnet(8, 800)
    path, artifact = compiled(net, tmp_path, "logits", "depthwise")
    run, trials = orbitalc.load(artifact), signed_trials(net.shape, 20)
    expected = onnx_runtime(path, trials)
    assert "generated CUDA" in artifact.report["verification"]["runtime"]
    assert [y.shape[0] for y in run(trials[:0])] == [0, 0]
    with ThreadPoolExecutor(2) as pool:
        counts = 1, 20, 2, 1
        for count, outputs in zip(counts, pool.map(run, (trials[:n] for n in counts)), strict=True):
            for actual, wanted in zip(outputs, expected, strict=True):
                assert_close(actual, wanted[:count])


def test_a_model_too_big_for_shared_memory_becomes_a_graph(device, monkeypatch, tmp_path):
    monkeypatch.setattr(scheduling, "_LARGEST_WORKSPACE", 2**21)
    net = Net(2, 4000)
    net.dense(net.add("Relu", net.conv(net.add("Elu", net.conv("x", 16, 2, 3)), 1, 16, 1)), 3998, 3)
    path, artifact = compiled(net, tmp_path)
    batched = artifact.report["details"]["schedules"][-1]
    assert batched["name"] == "staged" and batched["launches"] > 1
    run = orbitalc.load(artifact)
    for seed in range(3):
        trials = signed_trials(net.shape, 25, seed)
        assert_close(run(trials), *onnx_runtime(path, trials))
    assert HAS_GPU or device.graphs == 1


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_fp16_storage_saves_memory_in_any_unit(scale, device, tmp_path):
    net = eegnet(8, 400, temporal=8, pointwise=16, classes=48)
    trials = signed_trials(net.shape, 12) * np.float32(scale)
    path, single = compiled(net, tmp_path)
    _, half = compiled(net, tmp_path, storage="fp16", data={"X": trials[:8]})
    sizes = [x.report["details"]["schedules"][-1]["shared_bytes"] for x in (single, half)]
    # In other units, the precision pass keeps the first layer's result in FP32.
    assert sizes[1] < (0.6 if scale == 1 else 0.8) * sizes[0]
    assert_close(orbitalc.load(half)(trials), *onnx_runtime(path, trials), 3e-3)
    assert orbitalc.verify(half, {"X": trials})["passed"]


@pytest.mark.parametrize("seed", range(100 if HAS_GPU else 10))
def test_gradients_match_autograd(seed, device):
    from tests.test_gradient import gradients

    net = RandomModel(seed + 200)
    graph = imported(net.model(*net.outputs))
    actual, expected = gradients(graph, Engine.choose(1, "cuda"), signed_trials(net.shape))
    defined = np.isfinite(expected)
    assert_close(actual * defined, np.where(defined, expected, 0))


@pytest.mark.parametrize("method", METHODS)
def test_attacks_break_a_linear_model_where_the_closed_form_says(
    method, device, monkeypatch, tmp_path
):
    monkeypatch.setattr(routine, "_MOST_TRIALS", 24)
    model = Linear(2, count=40)
    path = model.net.save(tmp_path / "linear.onnx")
    points = orbitalc.attack(path, model.trials, model.labels, method, 0.05, device="cuda")
    survivors = onnx_runtime(path, points)[0].argmax(1) == model.labels
    np.testing.assert_array_equal(survivors, model.worst_margins(0.05) > 0)


def test_a_trial_that_leaves_early_keeps_its_last_point(device):
    net, trials, labels = balanced_eegnet(24)
    attackers = [Attacker(imported(net.model()), 1, where) for where in ("cuda", "cpu")]
    found, on_cpu = (x.run(Attack("pgd", 12), trials, labels, 0.03, stop=True) for x in attackers)
    assert 4 < (found.margins < 0).sum() < 20
    np.testing.assert_allclose(found.margins, on_cpu.margins, atol=1e-4)
    (logits,), rows = onnx_runtime(net.model(), found.points), np.arange(len(labels))
    others = np.where(np.eye(4, dtype=bool)[labels], -np.inf, logits).max(1)
    np.testing.assert_allclose(found.margins, logits[rows, labels] - others, atol=1e-5)


class Foreign:
    """An array of a library that only gives the CUDA array interface."""

    def __init__(self, device, array, **changes):
        with device:
            self.memory = device.allocate(array.nbytes)
            device.upload(self.memory.value, array)
        facts = {"shape": array.shape, "typestr": array.dtype.str, "version": 3}
        self.__cuda_array_interface__ = {**facts, "data": (self.memory.value, False), **changes}


def test_arrays_on_the_gpu_are_used_where_they_lie(device, tmp_path):
    net = eegnet()
    path, artifact = compiled(net, tmp_path)
    run, trials = orbitalc.load(artifact), signed_trials(net.shape).astype(np.float16)
    (expected,) = onnx_runtime(path, trials.astype(np.float32))
    assert_close(run(Foreign(device, trials)), expected)

    given, output = (
        Foreign(device, np.zeros(trials.shape, np.float32)),
        Foreign(device, 0 * expected),
    )
    step, actual = run.bind(given, output), np.empty_like(expected)
    with device:
        device.upload(given.memory.value, trials.astype(np.float32))
        step()
        device.download(actual, output.memory.value)
    assert_close(actual, expected)

    for wrong, message in [
        (lambda: run(Foreign(device, trials.astype(float))), "not float64"),
        (lambda: run(Foreign(device, trials[..., :7].copy())), "the model takes"),
        (lambda: run(Foreign(device, trials, strides=(2, 2, 6, 36))), "contiguous"),
        (lambda: run.bind(given, expected), "on the GPU"),
        (lambda: run.bind(given, Foreign(device, expected[:2])), "output"),
    ]:
        with pytest.raises(orbitalc.InputError, match=message):
            wrong()


@pytest.mark.parametrize(("option", "choices"), [("gpu", "orin"), ("storage", "fp16")])
def test_a_wrong_option_lists_the_choices(option, choices, tmp_path):
    with pytest.raises(orbitalc.InputError, match=choices):
        compiled(eegnet(), tmp_path, **{option: "abacus"})
