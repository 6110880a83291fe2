"""`--target zcu104-hls`, from a model to the driver on a stand-in board."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import orbitalc
from orbitalc import CheckError, InputError, MissingToolError
from orbitalc.targets.zcu104.driver import SaturationWarning
from tests.decoders import eegnet
from tests.hls_support import vitis  # noqa: F401
from tests.splr_support import needs
from tests.stand_ins import pynq
from tests.support import assert_close, onnx_runtime, signed_trials
from tests.test_data_support import command
from tests.test_zcu104_vivado import edit, run_vivado

pytestmark = [pytest.mark.xdist_group("hls"), needs("g++")]
EXAMPLE = Path(__file__).parents[1] / "examples" / "eegnet.onnx"
NAME = '*/ "[exit]" <b>\n#error'
# In volts, with an artefact.
TRIALS = signed_trials((1, 6, 200), 60) * np.float32(2e-5)
TRIALS[1] *= 1e4


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    net, folder = eegnet(), tmp_path_factory.mktemp("hls")
    net.add("Mul", "volts", 5e4, name="x")
    net.nodes.insert(0, net.nodes.pop())
    net.input = "volts"
    next(node for node in net.nodes if node.name == "pointwise").name = NAME
    net.add("Softmax", "logits")
    np.savez(
        folder / "trials.npz", X=TRIALS[:, 0], y=np.arange(60) % 3, session=np.arange(60) // 40
    )
    return net.save(folder / "a model.onnx"), folder / "trials.npz"


@pytest.fixture(scope="module")
def artifact(files):
    output = files[0].parent / "the decoder"
    return orbitalc.compile(files[0], target="zcu104-hls", data=files[1], output=output)


@pytest.fixture
def copy(artifact, tmp_path):
    return shutil.copytree(artifact.path, tmp_path / "a copy")


def test_the_c_simulation_matches_the_source(files, artifact, monkeypatch):
    run, trials = orbitalc.load(artifact), TRIALS[40:]
    assert run.runtime == "hls4ml's C simulation"
    assert artifact.report["details"]["bits"] <= 16
    scores = run(trials)
    assert_close(scores, onnx_runtime(files[0], trials)[0], 1e-2)
    assert run(trials[:0]).shape == (0, 3)
    monkeypatch.setenv("PATH", "")
    without = orbitalc.load(artifact)
    assert "no C++ compiler" in without.runtime
    np.testing.assert_array_equal(without(trials), scores)


def test_a_recording_may_open_with_artefacts(files, tmp_path):
    trials = np.concatenate([TRIALS[2:7] * 1e4, *[TRIALS[2:]] * 2])[:, 0]
    artifact = orbitalc.compile(files[0], target="zcu104-hls", data={"X": trials}, output=tmp_path)
    assert artifact.report["verification"]["trials"] == 4


def test_saturation_is_never_silent(artifact, tmp_path, capsys):
    run = orbitalc.load(artifact)
    with pytest.warns(SaturationWarning, match="1 of 3 trials saturated.*trial 1, in 'volts'"):
        run(TRIALS[:3])
    with pytest.raises(InputError, match="NaN"):
        run(TRIALS[:1] * np.nan)
    np.savez(tmp_path / "some.npz", X=TRIALS[:9, 0])
    notes = orbitalc.verify(artifact, data=tmp_path / "some.npz")["notes"]
    assert "1 of 9 trials saturated" in notes[-1]
    np.savez(tmp_path / "microvolts.npz", X=TRIALS[:9, 0] * 1e6)
    result = command(capsys, "verify", artifact.path, "--data", tmp_path / "microvolts.npz")
    assert (result.code, "every trial saturates" in result.stderr) == (1, True)


def test_verify_notices_other_arithmetic_and_edited_sources(artifact, copy, monkeypatch):
    assert orbitalc.verify(artifact)["passed"]
    edit(copy / "hls/firmware/decoder.cpp", "void decoder(", "#error\nvoid decoder(")
    assert orbitalc.load(copy)(TRIALS[2:3]).shape == (1, 3)
    with pytest.raises(CheckError, match="hls/firmware/decoder"):
        orbitalc.verify(copy)
    monkeypatch.setattr("orbitalc.targets.zcu104.hls.tables.BLEND_BITS", 1)
    with pytest.raises(CheckError, match="integer model"):
        orbitalc.verify(artifact)


def test_it_is_an_hls4ml_project_without_the_users_text(artifact):
    project = artifact.path / "hls"
    top = (project / "firmware/decoder.cpp").read_text()
    assert all(
        f"nnet::{layer}<" in top for layer in ("pointwise_conv_1d_cl", "zeropad1d_cl", "dense")
    )
    assert "xczu7ev-ffvc1156-2-e" in (project / "project.tcl").read_text()
    assert NAME in [stage["name"] for stage in artifact.report["details"]["stages"]]
    texts = [path.read_text() for path in project.rglob("*") if path.is_file()]
    texts += [(artifact.path / "build.tcl").read_text()]
    assert not any(word in text for text in texts for word in ("[exit]", "a model", ".orbitalc-"))
    assert "<b>" not in (artifact.path / "report.html").read_text()


def test_a_recompile_writes_the_same_files_and_keeps_the_users(files, artifact, copy):
    (copy / "hls/firmware/mine.txt").write_text("mine")
    again = orbitalc.compile(files[0], target="zcu104-hls", data=files[1], output=copy)
    changed = again.report["files"].items() ^ artifact.report["files"].items()
    assert {name for name, _ in changed} == {"report.html"}  # it gives the folder's name
    edit(copy / "hls/decoder_axi.cpp", "Puts", "Put")
    with pytest.raises(InputError, match="holds hls/decoder_axi"):
        orbitalc.compile(files[0], target="zcu104-hls", data=files[1], output=copy)
    orbitalc.compile(files[0], target="onnx", output=copy)
    left = sorted(path.name for path in (copy / "hls").rglob("*") if path.is_file())
    assert left == ["decoder_axi.cpp", "mine.txt"]


def test_a_report_cannot_claim_a_file_outside_its_folder(files, copy):
    report = json.loads((copy / "report.json").read_text())
    outside = shutil.copy(copy / "build.tcl", copy.parent / "outside")
    (copy / "link").symlink_to(copy.parent)
    names = "../outside", str(outside), "link/outside"
    report["files"] |= dict.fromkeys(names, report["files"]["build.tcl"])
    (copy / "report.json").write_text(json.dumps(report))
    orbitalc.compile(files[0], target="onnx", output=copy)
    assert outside.exists()


@needs("tclsh")
@pytest.mark.usefixtures("vitis")
def test_one_command_builds_the_overlay_and_bench_reads_the_reports(copy, capsys):
    assert "Vitis HLS has not run" in command(capsys, "bench", copy).stdout
    assert "Vitis HLS failed" in run_vivado(copy, "hls").stderr
    assert run_vivado(copy, "timing").returncode
    assert orbitalc.bench(copy)["clock_is"] == "assumed"
    result = run_vivado(copy)
    assert result.returncode == 0, result.stderr
    assert "bus dma_frames/M_AXIS_MM2S decoder/frames" in result.stdout
    assert "bus decoder/results dma_frames/S_AXIS_S2MM" in result.stdout
    figures = orbitalc.bench(copy)
    resources = {"lut": 800, "ff": 900, "bram36": 3.5, "uram": 0, "dsp": 55}
    wanted = {"cycles": 4321, "interval": None, "period_ns": 3.5, "resources": resources}
    assert (figures["vitis_hls"], figures["clock_is"]) == (wanted, "met in Vivado")
    assert "4,321 cycles for a trial, unknown between" in command(capsys, "bench", copy).stdout
    edit(copy / "hls/firmware/parameters.h", "reuse_factor", "reuse_factor ")
    figures = orbitalc.bench(copy)
    assert figures["vitis_hls"] is figures["vivado"] is None


def test_the_driver_on_a_board(artifact, copy, monkeypatch):
    (copy / "vivado").mkdir()
    monkeypatch.syspath_prepend(copy)
    monkeypatch.setitem(sys.modules, "pynq", pynq)
    spec = importlib.util.spec_from_file_location("on_board", copy / "driver.py")
    spec.loader.exec_module(board := importlib.util.module_from_spec(spec))
    run, streams = orbitalc.load(artifact), {"frames": (128, np.uint8)}
    pynq.plug(copy / "vivado", run.decoder.bus, streams, 200, length_bits=14, has_axi_lite=False)
    decoder = board.Decoder.on_board()
    np.testing.assert_array_equal(decoder.predict(TRIALS[2:]), run(TRIALS[2:]).argmax(1))
    with pytest.warns(board.SaturationWarning):
        decoder.scores(TRIALS[:2])
    decoder.identity += 1
    with pytest.raises(ValueError, match="another model"):
        decoder.predict(TRIALS[2:3])
    monkeypatch.setattr(run.decoder.bus, "exchange", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        decoder.predict(TRIALS[2:3])
    with pytest.raises(RuntimeError, match="interrupted trial"):
        decoder.predict(TRIALS[2:3])


@pytest.fixture
def unsimulated(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.mark.usefixtures("unsimulated")
def test_eegnet_fits_a_quarter_of_the_device_and_keeps_to_budgets(tmp_path):
    def details(**options):
        artifact = orbitalc.compile(EXAMPLE, target="zcu104-hls", output=tmp_path, **options)
        return artifact.report["details"]

    usual, small, slow = details(), details(dsps=80, brams=20), details(cycles=100_000)
    assert usual["estimated"]["dsp"] <= 1728 / 4
    assert usual["cycles"] / 200e6 < 0.2e-3
    assert small["estimated"]["dsp"] <= 80
    assert small["estimated"]["bram36"] <= 20
    assert usual["cycles"] < slow["cycles"] <= 100_000
    assert slow["estimated"]["dsp"] < usual["estimated"]["dsp"] / 2


@pytest.mark.usefixtures("unsimulated")
@pytest.mark.parametrize("options", [{"input_range": 1e-3}, {"input_range": 1e-6}, {"bits": 9}, {}])
def test_without_data_it_compiles_and_verifies(files, options, tmp_path):
    artifact = orbitalc.compile(files[0], target="zcu104-hls", output=tmp_path, **options)
    assert orbitalc.verify(artifact)["passed"]
    if stated := options.get("input_range"):
        trials = np.sign(TRIALS[:4]) * np.float32(stated)
        assert_close(orbitalc.load(artifact)(trials), onnx_runtime(files[0], trials)[0], 2e-2)


@pytest.mark.usefixtures("unsimulated")
def test_the_summary_warns_of_too_few_bits_and_of_mixed_units(files, artifact, tmp_path):
    def notes(**options):
        output = tmp_path / "out"
        artifact = orbitalc.compile(files[0], target="zcu104-hls", output=output, **options)
        return " ".join(artifact.report["notes"])

    assert "may not be usable" in notes(bits=4)
    np.savez(tmp_path / "mixed.npz", X=np.concatenate([TRIALS[2:42, 0], TRIALS[42:, 0] * 1e6]))
    assert "18 trials that saturate are more than" in notes(data=tmp_path / "mixed.npz")
    assert not any("usable" in x or "more than" in x for x in artifact.report["notes"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dsps": 3}, "DSPs at the least, and may use 3"),
        ({"brams": 1}, "block RAMs at the least"),
        ({"cycles": 50}, "cycles for a trial, not 50"),
        ({"bits": 40}, "bits must be a number from 4 to 24"),
        ({"bits": 8.5}, "whole number"),
        ({"input_range": float("nan")}, "input_range must be a number"),
        ({"agreement": 0.9}, "needs --data"),
        ({"clock_mhz": 900}, "MHz"),
        ({"input_range": 1, "data": True}, "not both"),
        ({"agreement": 99, "data": True}, "from 0 to 1"),
    ],
)
def test_what_cannot_be_built_is_refused(files, options, message, tmp_path):
    options = options | {"data": files[1] if "data" in options else None}
    with pytest.raises(InputError, match=message):
        orbitalc.compile(files[0], target="zcu104-hls", output=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_without_hls4ml_it_says_what_to_install(files, tmp_path, monkeypatch):
    monkeypatch.setattr("orbitalc.targets.zcu104.hls.project.has_hls4ml", lambda: False)
    with pytest.raises(MissingToolError, match=r"pip install .* the fpga extra"):
        orbitalc.compile(files[0], target="zcu104-hls", output=tmp_path / "out")
