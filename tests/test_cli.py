"""The commands, run as a user runs them."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import orbitalc
from orbitalc.ops import Unary
from orbitalc.pipelines import compilation
from tests.decoders import eegnet
from tests.support import Net


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return eegnet(temporal=8, pointwise=16).save(tmp_path / "eegnet.onnx")


def cli(*arguments, code=0):
    result = subprocess.run(
        [sys.executable, "-m", "orbitalc", *arguments], capture_output=True, text=True
    )
    assert result.returncode == code, result.stderr
    return result.stderr if code else result.stdout


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_compile_verify_and_bench(tmp_path):
    summary = cli("compile", "eegnet.onnx", "--prune", "0.25", "--target", "cpu")
    for text in ("after pruning", "after rewriting", "8 to 6", "not recovered", "unmeasured"):
        assert text in summary
    written = set(contents(tmp_path / "build/eegnet-cpu"))
    assert {"model.onnx", "model.c", "model.h", "report.json", "report.html"} <= written
    assert "Verified on 16 trials" in cli("verify", "build/eegnet-cpu")
    timing = json.loads(cli("bench", "build/eegnet-cpu", "--seconds", "0.1", "--json"))
    assert timing["speedup"] == pytest.approx(timing["source_latency_us"] / timing["latency_us"])


def test_inspect_and_targets():
    described = json.loads(cli("inspect", "eegnet.onnx", "--json"))
    temporal = next(layer for layer in described["layers"] if layer["name"] == "temporal")
    assert (temporal["parameters"], temporal["macs"]) == (8 * 32, 8 * 32 * 6 * 201)
    assert "8, 16, 16" in cli("inspect", "eegnet.onnx")
    listed = {target["name"]: target for target in json.loads(cli("targets", "--json"))}
    assert listed.keys() >= {"onnx", "cpu", "jetson-fp16"} and listed["cpu"]["can_run"]


def test_widths_on_the_command_line():
    arguments = ["--width", "temporal=3", "--prune", "0.4", "--round-to", "4", "--json"]
    report = json.loads(cli("compile", "eegnet.onnx", "--target", "onnx", *arguments))
    assert [len(group["kept"]) for group in report["pruning"]["groups"]] == [3, 8, 3]


def modules_after(*arguments):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    script = f"{listing}; import orbitalc.__main__"
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    return set(output.splitlines()[-1].split())


def test_commands_import_only_what_they_need():
    assert not modules_after("--help") & {"numpy", "onnx", "rich"}
    compiling = modules_after("compile", "eegnet.onnx", "--prune", "0.25", "--target", "cpu")
    assert "onnx" in compiling and not compiling & {"torch", "scipy", "mne"}


def truncate(path):
    path.write_bytes(path.read_bytes()[:2000])


def lose_external_data(path):
    onnx.save(
        onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0
    )
    (path.parent / "weights").unlink()


def spoil_a_weight(path):
    model = onnx.load(path)
    weight = model.graph.initializer[0]
    weight.raw_data = np.float32("nan").tobytes() + weight.raw_data[4:]
    onnx.save(model, path)


@pytest.mark.parametrize(
    "damage, options, message",
    [
        (truncate, [], "truncated"),
        (lambda path: path.write_text("electrode,value\n1,2\n"), [], "not an ONNX model"),
        (lambda path: path.write_bytes(b""), [], "not an ONNX model"),
        (os.remove, [], "does not exist"),
        (lose_external_data, [], "'weights', which is missing"),
        (spoil_a_weight, [], "'c0' holds NaN"),
        (None, ["--prune", "25"], "for 25% use 0.25"),
        (None, ["--prune", "nan"], "below 1"),
        (None, ["--prune", "a quarter"], "--prune"),
        (None, ["--target", "tpu"], "choose from onnx, cpu"),
        (None, ["--target", "cpu", "--cpu", "z80"], "choose from native"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_the_earlier_artifact(damage, options, message, model):
    earlier = orbitalc.compile(model, target="onnx", output="out").path
    before = contents(earlier)
    if damage:
        damage(model)
    (line,) = cli(
        "compile", "eegnet.onnx", "--target", "onnx", "-o", "out", *options, code=2
    ).splitlines()
    assert message in line
    assert contents(earlier) == before


def test_external_data_cannot_lie_outside_the_models_folder(model, tmp_path):
    onnx.save(
        onnx.load(model), model, save_as_external_data=True, location="weights", size_threshold=0
    )
    moved = onnx.load(model, load_external_data=False)
    for tensor in moved.graph.initializer:
        tensor.external_data[0].value = "../weights"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/net.onnx").write_bytes(moved.SerializeToString())
    with pytest.raises(orbitalc.ModelError, match="external data"):
        orbitalc.inspect("inner/net.onnx")


def test_a_wrong_pass_stops_the_build_and_is_named(model, monkeypatch):
    def wrong_rewrite(graph):
        return graph.rewrite(
            [lambda node, _: Unary("Relu")(node.source) if node.op.title == "Elu" else None]
        )

    earlier = orbitalc.compile(model, target="onnx", output="out").path
    before = contents(earlier)
    monkeypatch.setattr(compilation, "REWRITES", (*compilation.REWRITES, wrong_rewrite))
    with pytest.raises(orbitalc.CheckError, match="the pass wrong_rewrite"):
        orbitalc.compile(model, target="cpu", output="out")
    assert contents(earlier) == before


def test_verify_fails_on_other_weights(model, tmp_path):
    artifact = orbitalc.compile(model, target="onnx", output="out")
    eegnet(temporal=8, pointwise=16, seed=1).save(artifact.path / "model.onnx")
    assert "model.onnx" in cli("verify", "out", code=1)


def test_recompiling_keeps_the_users_files_and_drops_its_own_stale_ones(model, tmp_path):
    folder = orbitalc.compile(model, target="cpu", prune=0.5, output="out").path
    (folder / "notes.txt").write_text("mine")
    (folder / "runs").mkdir()
    orbitalc.compile(model, target="onnx", output="out")
    assert set(contents(folder)) == {
        "model.onnx",
        "source.onnx",
        "report.json",
        "report.html",
        "notes.txt",
        "runs",
    }
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["model.onnx", "report.json"])
def test_a_users_file_of_the_same_name_is_not_replaced(name, model, tmp_path):
    (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(orbitalc.InputError, match=f"{name}, which orbitalc did not write"):
        orbitalc.compile(model, target="onnx", output=".")
    assert contents(tmp_path) == before


def test_an_edited_file_is_neither_replaced_nor_removed(model):
    edited = orbitalc.compile(model, target="cpu", output="out").path / "model.c"
    edited.write_text("/* mine now */")
    with pytest.raises(orbitalc.InputError, match=r"model\.c"):
        orbitalc.compile(model, target="cpu", output="out")
    orbitalc.compile(model, target="onnx", output="out")
    assert edited.read_text() == "/* mine now */"


@pytest.mark.parametrize("change", [{"details": None}, {"format_version": 2}, {"files": []}])
def test_a_damaged_or_newer_report_is_refused(change, model):
    artifact = orbitalc.compile(model, target="onnx", output="out")
    (artifact.path / "report.json").write_text(json.dumps(artifact.report | change))
    with pytest.raises(orbitalc.InputError, match=r"damaged|upgrade"):
        orbitalc.load("out")


def test_a_model_is_not_replaced_by_its_own_output(model):
    orbitalc.compile(model, target="onnx", output="out")
    with pytest.raises(orbitalc.InputError, match="its own output"):
        orbitalc.compile("out/source.onnx", target="onnx", prune=0.5, output="out")


def test_names_stay_text_in_the_report(tmp_path):
    net = Net(2, 20)
    net.dense(net.add("Relu", net.conv("x", 4, 2, 3, name="<script>[red]\x1b[2J")), 72, 2)
    net.save(tmp_path / "net.onnx")
    assert r"<script>[red]\x1b[2J" in cli(
        "compile", "net.onnx", "--target", "onnx", "--prune", "0.5", "-o", "out"
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page
