"""An operator, a pass and a target, each added as docs/architecture.md says."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import orbitalc
from orbitalc.loops.nest import call
from orbitalc.ops import Op, Unary
from orbitalc.ops.reader import READERS
from orbitalc.passes.rewrites import REWRITES
from tests.decoders import eegnet
from tests.support import Net, assert_close, onnx_runtime, signed_trials
from tests.test_data_support import command

PLUGIN = Path(__file__).parents[1] / "examples/ort_target"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_example_target_is_found_through_its_entry_point(tmp_path, monkeypatch, capsys):
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    subprocess.run([*install, "--target", "site", shutil.copytree(PLUGIN, "./plugin")], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert json.loads(command(capsys, "targets", "--json").stdout)[-1]["name"] == "ort"

    net = eegnet()
    words = "compile", net.save("eegnet.onnx"), "--target", "ort", "--set"
    assert "no level 'all'" in command(capsys, *words, "level=all").stderr
    assert "use --prune" in command(capsys, *words, "prune=0.5").stderr
    done = command(capsys, *words, "level=extended", "--json")
    assert json.loads(done.stdout)["details"] == {"level": "extended"}
    assert Path("build/eegnet-ort/model.ort").read_bytes()[4:8] == b"ORTM"
    trials = signed_trials(net.shape)
    assert_close(orbitalc.load("build/eegnet-ort")(trials), *onnx_runtime(net.model(), trials))
    assert ".ort file" in orbitalc.verify("build/eegnet-ort")["runtime"]
    assert orbitalc.bench("build/eegnet-ort", batch=2, seconds=0.05)["latency_us"] > 0


def test_a_broken_target_is_reported_and_leaves_the_others_working(tmp_path, monkeypatch):
    (package := tmp_path / "broken-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[orbitalc.targets]\nnpu = absent_sdk:Target\n")
    monkeypatch.syspath_prepend(tmp_path)
    first, *_, last = orbitalc.list_targets()
    assert first["can_run"] and not last["can_build"] and "absent_sdk" in last["note"]
    with pytest.raises(orbitalc.MissingToolError, match="repair or uninstall broken"):
        orbitalc.compile("eegnet.onnx", target="npu")


@dataclass(frozen=True)
class Softsign(Op):
    pointwise = True

    def write(self, node, out):
        return out.add("Softsign", node.source)

    def torch(self, node, x, training=False):
        return x / (1 + x.abs())

    def lower(self, node, loops):
        return loops.pointwise(node, lambda x: call("div", x, call("abs", x) + 1.0))

    def gradient(self, flow, result, x):
        root = 1.0 - result.apply("Abs")
        return [flow * root * root]

    def trace(self, node, filters):
        return filters.align(node)


def small_model(activation):
    net = Net(2, 16)
    net.dense(net.add(activation, net.conv("x", 4, 2, 3)), 4 * 14, 2)
    return net.save("model.onnx"), signed_trials(net.shape, 4)


@pytest.mark.parametrize("target", ["onnx", "cpu", "jetson-fp16"])
def test_one_class_and_its_reader_add_an_operator(target, monkeypatch):
    model, trials = small_model("Softsign")
    monkeypatch.setitem(READERS, "Softsign", lambda node: Softsign()(node.x, name=node.name))
    artifact = orbitalc.compile(model, target=target, prune=0.5)
    assert len(artifact.report["pruning"]["groups"][0]["kept"]) == 2
    assert_close(orbitalc.load(artifact)(trials), *onnx_runtime(artifact.reference, trials), 1e-2)


def test_a_new_operator_can_be_attacked(monkeypatch):
    model, trials = small_model("Softsign")
    monkeypatch.setitem(READERS, "Softsign", lambda node: Softsign()(node.x, name=node.name))
    attacked = orbitalc.attack(model, trials, np.zeros(4, int), eps=0.1)
    before, after = (onnx_runtime(model, x)[0] @ [1, -1] for x in (trials, attacked))
    assert (after < before - 0.05).all()


def drop_activations(graph):
    """Exact only for activations that change nothing."""
    return graph.rewrite([lambda node, _: node.source if isinstance(node.op, Unary) else None])


def test_a_listed_pass_is_applied_and_checked(monkeypatch):
    monkeypatch.setattr("orbitalc.pipelines.compilation.REWRITES", (drop_activations, *REWRITES))
    net = Net(2, 16)
    net.dense(net.add("LeakyRelu", "x", alpha=1.0), 32, 2)
    report = orbitalc.compile(net.save("exact.onnx"), target="onnx").report
    assert report["rewrites"][0] == "drop_activations"
    with pytest.raises(orbitalc.CheckError, match="the pass drop_activations"):
        orbitalc.compile(small_model("Relu")[0], target="onnx")
