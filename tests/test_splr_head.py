"""`--target zcu104-splr` on a decoder: a frozen front end, and a head that goes on learning."""

import shutil

import numpy as np
import pytest

import orbitalc
from orbitalc import InputError, ModelError
from orbitalc.splr.head import SplrHead
from orbitalc.targets.zcu104.driver import SaturationWarning
from tests.hls_support import vitis  # noqa: F401
from tests.splr_support import needs
from tests.support import Net, onnx_runtime
from tests.test_data_support import command
from tests.test_zcu104_vivado import run_vivado

pytestmark = pytest.mark.xdist_group("head")
NAMES = np.array(["left", "rest", "right"])
ELECTRODES, SAMPLES = 6, 64


def session(count, seed, shift=0):
    """Each class strengthens one electrode. A shift moves the cap."""
    random = np.random.default_rng(seed)
    labels = random.permutation(count) % 3
    gains = 1 + 0.7 * np.eye(ELECTRODES)[labels + shift]
    return (random.standard_normal((count, ELECTRODES, SAMPLES)) * gains[..., None]).astype(
        "f"
    ), labels


def band_power(classes=3, trained=True):
    net = Net(ELECTRODES, SAMPLES)
    x = net.add("Conv", "x", np.eye(ELECTRODES, dtype="f")[..., None] + net.weight(6, 6, 1) / 9)
    x = net.add("AveragePool", net.add("Mul", x, x), kernel_shape=[32], strides=[16])
    weight = (
        np.eye(classes, ELECTRODES, dtype="f").repeat(3, 1) if trained else net.weight(classes, 18)
    )
    x = net.add("Gemm", net.add("Flatten", net.add("Log", x)), weight, transB=1)
    net.add("Softmax" if classes > 1 else "Sigmoid", x)
    return net


def compiled(folder, net, trials, labels, **options):
    np.savez(folder / "trials.npz", X=trials, y=labels)
    file, output = net.save(folder / "m.onnx"), folder / "adaptive"
    return orbitalc.compile(
        file, target="zcu104-splr", data=folder / "trials.npz", output=output, **options
    )


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    trials, labels = session(150, 0)
    return compiled(tmp_path_factory.mktemp("head"), band_power(), trials, NAMES[labels])


@pytest.fixture
def in_python(monkeypatch):
    monkeypatch.setenv("PATH", "")


@needs("g++", "verilator")
def test_the_c_simulation_feeding_the_verilog_equals_the_python_model(
    artifact, monkeypatch, tmp_path
):
    trials, labels = session(200, 1, shift=1)
    trials[[7, 8, 90]] *= 1000
    runs, results = [orbitalc.load(artifact)], []
    monkeypatch.setenv("PATH", "")
    runs.append(orbitalc.load(artifact))
    assert [run.core is None for run in runs] == [False, True]
    for run in runs:
        with pytest.warns(SaturationWarning, match="3 of 200"):
            answers, scores = run.partial_fit(trials, NAMES[labels]), run(trials)
        run.save(tmp_path / "weights.npz")
        results.append([answers, scores, dict(np.load(tmp_path / "weights.npz"))])
    np.testing.assert_equal(*results)
    counters = runs[0].core.counters
    assert (counters["learned"], counters["short"]) == (150 + 197, 2 * 3)
    assert counters["updates"] > 20


@pytest.mark.usefixtures("in_python")
@pytest.mark.parametrize(("shift", "least_gain"), [(0, -0.02), (1, 0.5)])
def test_it_starts_as_the_classifier_and_follows_a_drift(artifact, shift, least_gain):
    trials, labels = session(300, 2, shift)
    frozen = onnx_runtime(artifact.path / "source.onnx", trials)[0].argmax(1)
    run = orbitalc.load(artifact)
    np.testing.assert_allclose(run(trials).sum(1), 1, rtol=1e-5)
    assert shift or np.mean(run(trials).argmax(1) == frozen) > 0.95
    right = run.partial_fit(trials, NAMES[labels]) == NAMES[labels]
    assert right[150:].mean() - np.mean(frozen[150:] == labels[150:]) >= least_gain


@pytest.mark.usefixtures("in_python")
def test_what_it_learned_survives_both_kinds_of_file(artifact, tmp_path):
    (trials, labels), run = session(100, 3, shift=1), orbitalc.load(artifact)
    run.partial_fit(trials, NAMES[labels])
    run.save(tmp_path / "learned.onnx")
    run.save(tmp_path / "learned.npz")
    again = orbitalc.compile(tmp_path / "learned.onnx", target="zcu104-splr", output=tmp_path / "o")
    np.testing.assert_array_equal(orbitalc.load(again)(trials), run(trials))
    (restored := orbitalc.load(artifact)).restore(tmp_path / "learned.npz")
    np.testing.assert_array_equal(restored(trials), run(trials))
    (in_floats,) = onnx_runtime(tmp_path / "learned.onnx", trials)
    assert np.mean(in_floats.argmax(1) == run(trials).argmax(1)) > 0.95
    np.savez(tmp_path / "seen.npz", X=trials, y=NAMES[labels])
    assert "100 of them trained" in orbitalc.predict(again, data=tmp_path / "seen.npz").notes[1]
    restored.save(tmp_path / "restored.onnx")
    notes = orbitalc.predict(tmp_path / "restored.onnx", data=tmp_path / "seen.npz").notes
    assert "100 of them trained" in notes[1]
    orbitalc.load(artifact).save(tmp_path / "start.npz")
    run.restore(tmp_path / "start.npz")
    run.save(tmp_path / "undone.onnx")
    notes = orbitalc.predict(tmp_path / "undone.onnx", data=tmp_path / "seen.npz").notes
    assert "the 100 that the model has not seen" in notes[1]
    for options, message in [
        ({"target": "zcu104-hls"}, "compile it for zcu104-splr"),
        ({"target": "zcu104-splr", "bits": 8}, "leave out bits"),
        ({"target": "cpu", "prune": 0.5}, "neither pruned"),
    ]:
        with pytest.raises(InputError, match=message):
            orbitalc.compile(tmp_path / "learned.onnx", output=tmp_path / "no", **options)


@pytest.mark.usefixtures("in_python")
@pytest.mark.parametrize("classes", [1, 3])
def test_a_classifier_that_does_not_suit_the_labels_is_fitted_anew(classes, tmp_path):
    trials, labels = session(300, 4, shift=3)
    kept = labels < max(classes, 2)
    trials, labels = trials[kept], labels[kept]
    artifact = compiled(tmp_path, band_power(classes), trials[:120], labels[:120])
    assert "a new linear classifier" in " ".join(artifact.report["notes"])
    scores = orbitalc.load(artifact)(trials[120:])
    answers = scores.argmax(1) if classes > 1 else scores[:, 0] > 0.5
    assert np.mean(answers == labels[120:]) > 0.9


def test_trials_sorted_by_class_do_not_hide_a_better_classifier():
    random, labels = np.random.default_rng(0), np.arange(5).repeat(30)
    features = np.eye(5)[labels, None] + random.normal(0, 0.1, (150, 1, 5))
    head = SplrHead.fit(features, np.roll(np.eye(5), 1, 0)[None], np.zeros(5), labels, 0)
    scores = head.elm.scores(features[:, 0] @ head.weights + head.biases)
    assert np.mean(scores.argmax(1) == labels) > 0.95


@needs("g++", "verilator", "tclsh")
@pytest.mark.usefixtures("vitis")
def test_both_sit_in_one_block_design(artifact, tmp_path, capsys):
    folder = shutil.copytree(artifact.path, tmp_path / "copy")
    assert "every weight equalled" in command(capsys, "verify", folder).stdout
    result = run_vivado(folder)
    assert result.returncode == 0, result.stderr
    for bus in (
        "dma_frames/M_AXIS_MM2S decoder/frames",
        "decoder/results core/s_axis_frames",
        "dma_labels/M_AXIS_MM2S core/s_axis_labels",
        "core/m_axis_results dma_frames/S_AXIS_S2MM",
    ):
        assert f"bus {bus}" in result.stdout
    assert "met in Vivado" in command(capsys, "bench", folder).stdout


def test_what_cannot_take_a_head_is_refused(tmp_path):
    trials, labels = session(30, 5)
    with pytest.raises(InputError, match="8 training trials"):
        compiled(tmp_path, band_power(), trials[:6], np.arange(6) % 3)
    net = Net(ELECTRODES, SAMPLES)
    net.add("ReduceMean", net.add("Elu", net.conv("x", 3, 6, 5)), axes=[2], keepdims=0)
    with pytest.raises(ModelError, match="last linear layer"):
        compiled(tmp_path, net, trials, labels)
    np.savez(tmp_path / "bare.npz", X=trials)
    with pytest.raises(InputError, match="label"):
        file = band_power().save(tmp_path / "m.onnx")
        orbitalc.compile(
            file, target="zcu104-splr", data=tmp_path / "bare.npz", output=tmp_path / "o"
        )
