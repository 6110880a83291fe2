"""What each release stored still opens, and gives the answers that it gave then.

An archive holds models, artifacts and a study that the release made from the noise in `d.npz`, and
its outputs in `want.npz`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import orbitalc

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return request.param.name.removesuffix(".tar.xz")


@pytest.mark.parametrize("name", ["m.onnx", "onnx", "cpu", "jetson-fp16"])
def test_decoders_give_the_same_scores(name, release):
    scores = orbitalc.predict(name, "d.npz").scores
    np.testing.assert_allclose(scores, np.load("want.npz")[name], atol=2e-3)
    assert name == "m.onnx" or orbitalc.verify(name)["passed"]


def test_an_elm_gives_the_same_scores(release, monkeypatch):
    monkeypatch.setenv("PATH", "")  # the integer model is quicker to start than Verilator
    frames, expected = np.load("d.npz")["X"][:8, :, :16], np.load("want.npz")["core"]
    np.testing.assert_array_equal(orbitalc.load("core")(frames), expected)
    answers = orbitalc.SPLRClassifier.load("elm.onnx").predict(frames)
    np.testing.assert_array_equal(answers, expected.argmax(1))


@pytest.mark.parametrize(
    ("name", "key", "changes"),
    [
        ("cpu", "details", {"cpu": []}),
        ("core", "details", {"lanes": 0}),
        ("core", "details", {"width": "wide"}),
        ("onnx", "verification", {"tolerance": None}),
        ("onnx", "verification", {"tolerance": float("inf")}),
        ("onnx", "verification", {"scale": {"mean": 0}}),
    ],
)
def test_damage_is_named_in_a_report_without_a_checksum(name, key, changes, release):
    report = json.loads((path := Path(name, "report.json")).read_bytes())
    report.pop("checksum", None)
    path.write_text(json.dumps(report | {key: report[key] | changes}))
    for command in (orbitalc.load, orbitalc.verify, orbitalc.bench):
        with pytest.raises(orbitalc.InputError, match=f"damaged at '{key}'; copy"):
            command(name)


def test_a_study_that_runs_again_keeps_the_earlier_results(release):
    pytest.importorskip("torch")
    earlier = {
        path.relative_to("study"): path.read_bytes()
        for path in Path("study").rglob("*.*")
        if ".orbitalc-jobs" not in path.parts
    }
    for _ in range(2):
        orbitalc.study("s.toml", workers=1, output="study", progress=False)
    kept = Path("study", f"version-{release}")
    assert {name: (kept / name).read_bytes() for name in earlier} == earlier
    made_by = json.loads(Path("study/results.json").read_bytes())["versions"]["orbitalc"]
    assert made_by == orbitalc.__version__ and [*Path("study").glob("version-*")] == [kept]
