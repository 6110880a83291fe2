"""`--target zcu104-splr`, from a model to the driver on a stand-in board."""

import importlib
import json
import shutil
import sys

import numpy as np
import pytest

import orbitalc
from orbitalc import InputError, SPLRClassifier
from orbitalc.splr.model import Elm
from orbitalc.splr.settings import Settings
from orbitalc.targets.zcu104.design import Design
from tests.splr_support import examples, needs
from tests.stand_ins import pynq
from tests.support import Net
from tests.test_data_support import command
from tests.test_zcu104_vivado import run_vivado

pytestmark = pytest.mark.xdist_group("splr")
NAMES = np.array(['a "quote"', "*/ $finish; /*", "[exit]"])
FRAMES, NUMBERS = examples((2, 9, 9), 3, 300)
LABELS = NAMES[NUMBERS]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    model = SPLRClassifier("conv", filters=6, window=3, pool=2).fit(FRAMES[:99], LABELS[:99])
    return model.save(tmp_path_factory.mktemp("splr") / "an elm.onnx")


@pytest.fixture(scope="module")
def artifact(file):
    return orbitalc.compile(file, target="zcu104-splr", output=file.path.parent / "the core")


@pytest.mark.parametrize("verilator", [pytest.param(True, marks=needs("verilator")), False])
def test_a_loaded_artifact_learns_as_the_classifier(
    file, artifact, verilator, tmp_path, monkeypatch
):
    if not verilator:
        monkeypatch.setenv("PATH", "")
    run, model = orbitalc.load(artifact), SPLRClassifier.load(file)
    assert ("Verilog in Verilator" in run.runtime) == verilator
    np.testing.assert_array_equal(run(FRAMES), model.decision_function(FRAMES))
    assert np.mean(run.partial_fit(FRAMES[99:], LABELS[99:]) == LABELS[99:]) > 0.8
    expected = model.partial_fit(FRAMES[99:], LABELS[99:]).decision_function(FRAMES)
    np.testing.assert_array_equal(run(FRAMES), expected)
    run.save(tmp_path / "learned.onnx")
    learned = SPLRClassifier.load(tmp_path / "learned.onnx")
    np.testing.assert_array_equal(learned.decision_function(FRAMES), expected)
    assert run(FRAMES[:0]).shape == (0, 3)
    for frames, labels, message in [
        (FRAMES[:1], ["d"], "no class 'd'"),
        (FRAMES[:2], LABELS[:1], "2 frames, but 1 labels"),
        (FRAMES[:1] * np.nan, LABELS[:1], "NaN"),
    ]:
        with pytest.raises(InputError, match=message):
            run.partial_fit(frames, labels)


@pytest.mark.parametrize("learner", ["classifier", "artifact"])
def test_frames_from_partial_fit_count_as_seen(file, artifact, learner, tmp_path):
    model = SPLRClassifier.load(file) if learner == "classifier" else orbitalc.load(artifact)
    model.partial_fit(FRAMES[99:200], LABELS[99:200])
    model.save(tmp_path / "learned.onnx")
    np.savez(tmp_path / "all.npz", X=FRAMES, y=LABELS)
    notes = " ".join(orbitalc.predict(tmp_path / "learned.onnx", data=tmp_path / "all.npz").notes)
    assert "200 of them trained" in notes
    assert "the 100 that the model has not seen" in notes


@needs("verilator")
def test_verify_checks_learning_too(artifact, capsys, monkeypatch):
    assert "every weight equalled" in command(capsys, "verify", artifact.path).stdout
    monkeypatch.setattr("orbitalc.splr.readout.Readout._blend", lambda _: None)
    assert command(capsys, "verify", artifact.path).code == 1


def test_no_name_reaches_the_sources(artifact):
    sources = [*artifact.path.glob("*.v"), artifact.path / "build.tcl"]
    assert not any(name in path.read_text() for path in sources for name in (*NAMES, "an elm"))


@needs("verilator")
def test_the_driver_on_a_board_survives_a_power_cut(file, artifact, tmp_path, monkeypatch):
    folder = shutil.copytree(artifact.path, tmp_path / "board")
    (folder / "vivado").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(sys.modules, "pynq", pynq)
    board, chip = importlib.import_module("driver"), orbitalc.load(artifact).core.bus

    def power_on(*weights):
        chip.reset()
        pynq.plug(folder / "vivado", chip, length_bits=12)
        return board.Core.on_board(*weights)

    model, core = SPLRClassifier.load(file), power_on()
    with pytest.raises(ValueError, match="scale"):
        core.partial_fit(FRAMES[:1] / 255, LABELS[:1])
    core.partial_fit(FRAMES[99:200], LABELS[99:200])
    core.save(tmp_path / "learned.npz")
    core = power_on(tmp_path / "learned.npz")
    core.partial_fit(FRAMES[200:], LABELS[200:])
    model.partial_fit(FRAMES[99:], LABELS[99:])
    assert core.predict(FRAMES).tolist() == model.predict(FRAMES).tolist()
    core.save(tmp_path / "learned.npz")
    home = SPLRClassifier.load(file, weights=tmp_path / "learned.npz")
    np.testing.assert_equal(home.elm_.readout.state, model.elm_.readout.state)

    other = SPLRClassifier(units=9).fit(FRAMES, LABELS).save(tmp_path / "other.onnx")
    with pytest.raises(InputError, match="another model"):
        SPLRClassifier.load(other, weights=tmp_path / "learned.npz")


def test_saved_weights_carry_the_frames_that_taught_them(artifact, file, tmp_path):
    run = orbitalc.load(artifact)
    run.partial_fit(FRAMES[99:150], LABELS[99:150])
    run.save(weights := tmp_path / "learned.npz")
    model = SPLRClassifier.load(file, weights=weights).save(tmp_path / "learned.onnx")
    assert "on the 150 that" in orbitalc.predict(model, (FRAMES, LABELS)).notes[-1]


@needs("verilator", "tclsh")
def test_bench_says_where_each_figure_comes_from(artifact, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("orbitalc.targets.zcu104.splr.count_cells", lambda _: None)
    folder = shutil.copytree(artifact.path, tmp_path / "core")
    before = json.loads(command(capsys, "bench", folder, "--json").stdout)
    cycles = artifact.report["details"]["cycles"]
    assert before["cycles"] == {"learning": cycles, "inference": cycles}
    assert before["frames_per_second_per_watt"] is None
    assert "224 MHz (assumed)" in command(capsys, "bench", folder).stdout
    run_vivado(folder)
    after = orbitalc.bench(folder)
    rate = after["vivado"]["clock_mhz"] * 1e6 / cycles / after["vivado"]["watts"]
    assert after["frames_per_second_per_watt"]["learning"] == pytest.approx(rate)
    assert "met in Vivado" in command(capsys, "bench", folder).stdout


@pytest.mark.parametrize(
    ("settings", "cycles", "most"),
    [
        ({}, None, (392, 70_000, 0)),
        ({"hidden": "conv"}, None, (196, 35_000, 0)),
        ({"hidden": "conv"}, 56, (56, 100_000, 0)),
        ({"recipe": "paper"}, None, (784, 205_000, 1700)),
    ],
)
def test_the_usual_designs_meet_their_budgets(settings, cycles, most):
    elm = Elm.start(Settings.of(**settings), examples((28, 28), 10)[0], 10, 0)
    design = Design.choose(elm, cycles)
    assert np.less_equal(
        (design.cycles, design.resources["lut"], design.resources["dsp"]), most
    ).all()


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"cycles": 5}, "at least 44 cycles"),
        ({}, {"cycles": -1}, "cycles must be a number"),
        ({}, {"luts": 9000}, "LUTs, and may use 9,000"),
        ({}, {"clock_mhz": 900}, "MHz"),
        ({"units": 20_000}, {}, "LUTs, and may use 195,840"),
        ({"recipe": "paper", "units": 2000}, {}, "2,000 DSPs, and may use 1,728"),
        ({"fixed_point": False}, {}, "fixed point"),
    ],
)
def test_what_cannot_be_built_is_refused(settings, options, message, tmp_path):
    file = SPLRClassifier(epochs=1, **settings).fit(FRAMES, LABELS).save(tmp_path / "elm.onnx")
    with pytest.raises(InputError, match=message):
        orbitalc.compile(file, target="zcu104-splr", output=tmp_path / "core", **options)
    assert not (tmp_path / "core").exists()


def test_another_kind_of_model_is_refused(tmp_path):
    net = Net(4)
    net.dense("x", 4, 2)
    with pytest.raises(InputError, match="train splr-elm"):
        orbitalc.compile(net.save(tmp_path / "m.onnx"), target="zcu104-splr", output=tmp_path / "o")
