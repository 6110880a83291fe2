"""The operating-point search, from a trained model to files that compile."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import orbitalc
from orbitalc.analysis.groups import analyze
from orbitalc.cli import commands
from orbitalc.pipelines.source import open_source
from orbitalc.studies.procedure import Procedure
from orbitalc.studies.widths import distinct_reductions
from orbitalc.targets.jetson.board.measuring import Method
from orbitalc.targets.jetson.board.power import find_meter
from tests.jetson_support import power_files
from tests.study_support import TEST, TRAINING, subject_arrays, with_shuffled_test_labels
from tests.support import Net, onnx_runtime

pytestmark = pytest.mark.xdist_group("studies")
ARRAYS = subject_arrays(1)
QUICK = {"recipe": "paper", "epochs": 1, "eps": 0.02, "reductions": [0.25], "sweep": [0.01]}
QUICK |= {"clean_tolerance": 0.5, "robust_tolerance": 0.5, "workers": 1, "progress": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "eegnet.onnx"
    return orbitalc.train("eegnet", ARRAYS, recipe="paper", epochs=50, output=path, progress=False)


@pytest.fixture(scope="module")
def found(model):
    return orbitalc.search(model, ARRAYS, output=model.path.parent / "out", **QUICK)


def test_eegnet_has_six_widths_and_a_narrow_model_fewer(tmp_path):
    def reductions(path):
        graph = open_source(path, None, None).graph
        return distinct_reductions(analyze(graph), Procedure().reductions)

    example = Path(__file__).parents[1] / "examples/eegnet.onnx"
    assert [8 * (1 - share) for share in reductions(example)] == [8, 7, 6, 5, 4, 3]
    net = Net(3, 8)
    net.dense(net.add("Elu", net.conv("x", 2, 3, 1)), 16, 2)
    assert len(reductions(net.save(tmp_path / "narrow.onnx"))) == 2


def test_each_point_is_a_file_with_the_reported_figures(found, model, tmp_path):
    report = found.report
    assert set(report["points"]) == {"smallest", "most_robust", "fastest"}
    assert report["screen_split"]["name"] == "validation"
    assert report["screen_split"]["trials"] == model.report["splits"]["validation"]["trials"]
    assert report["test_split"]["trials"] == TEST
    for candidate in report["candidates"]:
        assert bool(candidate["test"]) == (candidate["pareto"] or candidate["name"] == "Full")
        assert candidate["latency_us"] > 0
    for name in set(report["points"].values()):
        (point,) = (one for one in report["candidates"] if one["name"] == name)
        path = found.path / point["file"]
        (logits,) = onnx_runtime(path, orbitalc.preprocess(path, ARRAYS))
        accuracy = np.mean(logits.argmax(1) == ARRAYS["y"][TRAINING:])
        assert point["test"]["clean"]["value"] == pytest.approx(accuracy)
        assert sorted(point["widths"].values()) == [6, 12]
        compiled = orbitalc.compile(path, target="onnx", output=tmp_path / name)
        assert compiled.report["stages"]["source"]["parameters"] == point["parameters"]
    layers = report["layers"][0]["layers"]
    assert sum(layer["macs_before"] for layer in layers) == report["candidates"][0]["macs"]


def test_shuffled_test_labels_change_no_selection(found, model, tmp_path):
    shuffled = orbitalc.search(model, with_shuffled_test_labels(ARRAYS), output=tmp_path, **QUICK)

    def selection(report):
        return [one | {"test": None, "latency_us": None} for one in report["candidates"]]

    assert shuffled.report["points"] == found.report["points"]
    assert selection(shuffled.report) == selection(found.report)
    assert shuffled.report["candidates"][0]["test"] != found.report["candidates"][0]["test"]
    for name in found.report["points"].values():
        assert (tmp_path / f"{name}.onnx").read_bytes() == (
            found.path / f"{name}.onnx"
        ).read_bytes()


def test_the_command_says_when_nothing_is_feasible(model, tmp_path, monkeypatch):
    np.savez(tmp_path / "data.npz", **ARRAYS)
    options = "--reductions 0.25 --recoveries none --max-parameters 10 --target onnx --workers 1"
    arguments = ["search", str(model.path), "--data", "data.npz", *options.split(), "--json"]
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    assert done.exit_code == 0
    report = json.loads(done.stdout)
    assert report["points"] == {}
    assert report["verdict"][0].startswith("No pruned candidate is feasible")
    assert "over 10 parameters" in report["verdict"][0]
    assert not list((tmp_path / "build/eegnet-search").glob("*.onnx"))


def test_without_validation_or_test_trials_the_report_says_so(tmp_path):
    few = {"X": ARRAYS["X"][:32], "y": ARRAYS["y"][:32], "sfreq": ARRAYS["sfreq"]}
    model = orbitalc.train("eegnet", few, recipe="paper", epochs=2, output=tmp_path / "m.onnx")
    options = QUICK | {"recoveries": ["none"], "target": "onnx"}
    report = orbitalc.search(model, few, output=tmp_path, **options).report
    assert (report["screen_split"]["name"], report["test_split"]) == ("training", None)
    assert "on 32 training trials" in report["verdict"][0]
    assert "the screen used the training trials" in " ".join(report["notes"])
    assert "nothing was confirmed" in report["notes"][-1]


def test_a_point_cannot_be_searched_into_its_own_folder(found):
    point = found.path / f"{found.report['points']['smallest']}.onnx"
    with pytest.raises(orbitalc.InputError, match="replaced by its own output"):
        orbitalc.search(point, ARRAYS, output=found.path, **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0}, "eps must be above zero"),
        ({"reductions": 0.01}, "removes no filter"),
        ({"tolerance": 0.1}, "no option 'tolerance'"),
        ({"workers": 0}, "at least 1"),
        ({"scheduler": "127.0.0.1:1"}, "does not go with --scheduler"),
    ],
)
def test_bad_options(model, tmp_path, options, message):
    with pytest.raises(orbitalc.InputError, match=message):
        orbitalc.search(model, ARRAYS, output=tmp_path / "out", **QUICK | options)
    assert not (tmp_path / "out").exists()


def test_one_session_is_confirmed_on_its_holdout(model, tmp_path):
    arrays = {key: value for key, value in ARRAYS.items() if key != "session"}
    settings = QUICK | {"recoveries": ["none"], "holdout": TEST / (TRAINING + TEST)}
    report = orbitalc.search(model, arrays, output=tmp_path, **settings).report
    assert report["test_split"]["trials"] == TEST


def test_precision_and_energy_are_axes(model, tmp_path, monkeypatch):
    meter = find_meter(power_files(tmp_path / "root"))
    monkeypatch.setattr("orbitalc.studies.latency.find_meter", lambda: meter)
    monkeypatch.setattr("orbitalc.studies.latency._METERED", Method(1, 0.25))
    settings = QUICK | {"recoveries": ["clean"], "precisions": ["int8", "fp16"], "sweep": []}
    found = orbitalc.search(model, ARRAYS, target="onnx", output=tmp_path / "out", **settings)
    candidates = {one["name"]: one for one in found.report["candidates"]}
    assert list(candidates)[-3:] == ["S25-clean", "S25-clean-FP16", "S25-clean-INT8"]
    for one in candidates.values():  # the rail gives 6 W, and a mean is above its median
        assert 0.9 * 6 * one["latency_us"] < one["energy_uj"]
        assert not (one["precision"] != "fp32" and one["test"] and one["test"]["certified"])
    frugal = candidates[found.report["points"]["most_frugal"]]
    assert frugal["energy_uj"] == min(c["energy_uj"] for c in candidates.values() if c["feasible"])
    assert "µJ" in (found.path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(orbitalc.InputError, match="there is no precision 'int4'"):
        orbitalc.search(model, ARRAYS, precisions=["int4"], output=tmp_path / "out")
