"""The Verilog against the integer model, with no tolerance."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from orbitalc import CheckError, SPLRClassifier
from orbitalc.data import Provenance
from orbitalc.splr.model import Elm
from orbitalc.splr.settings import Settings
from orbitalc.targets.zcu104 import driver
from orbitalc.targets.zcu104.design import Design, _widths
from orbitalc.targets.zcu104.layout import layout_of
from orbitalc.targets.zcu104.simulator import UNROLLING, SimulatedBus
from orbitalc.targets.zcu104.synthesis import count_cells
from orbitalc.targets.zcu104.verilog import TOP, verilog_files
from tests.splr_support import examples, needs, random_elm


def random_design(seed):
    elm, frames, labels = random_elm(seed)
    random = np.random.default_rng([seed, 1])
    lanes = min(int(random.choice([1, 2, 5, 12])), elm.layer.units)
    return Design(elm, int(random.choice(_widths(elm))), lanes), frames, labels


def simulated(design):
    return driver.Core(SimulatedBus(design), layout_of(design, Provenance()))


def written(design, folder):
    for name, text in verilog_files(design).items():
        (folder / name).write_text(text)
    return sorted(folder.glob("*.v"))


def assert_same(core, elm, frames):
    np.testing.assert_array_equal(core.scores(frames), elm.scores(frames))
    np.testing.assert_array_equal(core.predict(frames), elm.scores(frames).argmax(1))
    np.testing.assert_equal(core.state, elm.readout.state)


def jam(core, frame):
    """Without labels, the core fills up and stops, with a frame under way in every stage."""
    core.bus.write(driver.MODE, 1)
    with pytest.raises(CheckError, match="hung"):
        core.bus.exchange({"frames": np.tile(driver.packed(frame, core.layout), 200)}, 1)


@needs("verilator")
@pytest.mark.parametrize("seed", range(int(os.environ.get("ORBITALC_RTL_SEEDS", 10))))
def test_any_core_learns_exactly_as_the_model(seed):
    design, frames, labels = random_design(seed)
    elm, core = design.elm, simulated(design)

    def both_learn(rows):
        expected = elm.learn(frames[rows], labels[rows])
        np.testing.assert_array_equal(core.learn(frames[rows], labels[rows]), expected)
        return int(np.sum(expected != labels[rows]))

    assert_same(core, elm, frames[:3])  # all scores tie at zero
    mistakes = both_learn(slice(0, 30))
    short, mistakes = core.bus.cycles, mistakes + both_learn(slice(30, 90))
    assert (core.bus.cycles - short) / 30 <= design.cycles
    core.bus.stall_percent = 60
    mistakes += both_learn(slice(90, 200))
    assert_same(core, elm, frames[:20])
    assert (core.counters["mistakes"], core.counters["learned"]) == (mistakes, 200)

    jam(core, frames[:1])
    core.bus.write(driver.COMMAND, driver.RESTART)
    both_learn(slice(0, 20))
    assert_same(core, elm, frames[:5])

    learned = core.state
    jam(core, frames[:1])
    core.bus.reset()
    assert not core.scores(frames[:3]).any()
    core.restore(learned)
    both_learn(slice(20, 60))
    assert_same(core, elm, frames[:5])
    core.clear()
    assert not any(np.any(values) for values in core.state.values())


@needs("verilator")
@pytest.mark.parametrize("seed", range(24))
def test_any_core_is_lint_clean(seed, tmp_path):
    files = written(random_design(seed)[0], tmp_path)
    command = ["verilator", "--lint-only", "-Wall", "--top-module", TOP, *UNROLLING, *files]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stderr, result.returncode) == ("", 0)


@needs("verilator")
def test_a_whole_run_on_mnist(shared):
    file = dict(np.load(shared / "data/vision/mnist.npz"))
    order = np.random.default_rng(0).permutation(5000)
    frames, labels = file["X_train"][order], file["y_train"][order]
    elm = Elm.start(Settings.of(hidden="conv"), frames, 10, seed=0)
    core = simulated(Design.choose(elm))
    np.testing.assert_array_equal(core.learn(frames, labels), elm.learn(frames, labels))
    assert_same(core, elm, file["X_test"][:2000])


@needs("iverilog")
@pytest.mark.parametrize("hidden", ["dense", "conv"])
def test_axi_under_random_stalls(hidden, tmp_path):
    runner = pytest.importorskip("cocotb_tools.runner").get_runner("icarus")
    settings = {"units": 12, "filters": 2, "window": 3, "pool": 2, "average_period": 2}
    model = SPLRClassifier(hidden, epochs=1, **settings).fit(*examples((6, 6), 3))
    model.save(tmp_path / "elm.onnx")
    sources = written(Design.choose(model.elm_), tmp_path)
    runner.build(sources=sources, hdl_toplevel=TOP, build_dir=tmp_path, timescale=("1ns", "1ps"))
    results = runner.test("tests.splr_axi_bench", TOP, test_dir=tmp_path)
    assert pytest.importorskip("cocotb_tools.check_results").get_results(Path(results)) == (3, 0)


@needs("yosys")
@pytest.mark.parametrize("hidden", ["dense", "conv"])
def test_yosys_finds_no_multiplier_and_about_the_estimate(hidden):
    model = SPLRClassifier(hidden, epochs=1, units=100, filters=8).fit(*examples((16, 16), 4))
    design = Design.choose(model.elm_)
    cells = count_cells(design)
    assert cells["dsp"] == 0
    assert cells["lut"] == pytest.approx(design.resources["lut"], rel=0.3)
