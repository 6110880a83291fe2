"""Runs the commands of docs/data.md on the real recordings."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import orbitalc
from tests.test_data_support import command

pytest.importorskip("mne")
pytest.importorskip("torch")

MANUAL = Path(__file__).parents[1] / "docs" / "data.md"


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [
        ("S001R04.edf", (15, 64, 640), ["left", "right"]),
        ("graz_mi_biosig_sample.gdf", (40, 4, 1024), ["left", "right"]),
        ("ssvep_exo_s01_raw.fif", (32, 8, 1280), ["rest", "13Hz", "21Hz", "17Hz"]),
    ],
)
def test_from_recording_to_predictions(name, shape, classes, shared, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for file in (shared / "data" / "recordings").iterdir():
        Path(file.name).symlink_to(file.resolve())
    lines = MANUAL.read_text(encoding="utf-8").splitlines()
    commands = [shlex.split(x)[1:] for x in lines if x.startswith("orbitalc ") and name in x]
    assert [words[0] for words in commands] == ["train", "compile", "predict"]
    for words in commands:
        done = command(capsys, *words, *([] if words[0] == "predict" else ["--epochs", 2]))
        assert done.code == 0, done.stderr

    assert len(done.rows) == shape[0]
    assert list(done.rows[0]) == ["trial", "class", *(f"score_{name}" for name in classes)]
    assert {row["class"] for row in done.rows} <= set(classes)
    artifact, events = commands[2][1], "ssvep_exo_s01-eve.fif" if name.endswith("fif") else None
    inputs = orbitalc.preprocess(artifact, name, events=events)
    assert inputs.shape == shape
    np.testing.assert_allclose(inputs.std(), 1, atol=0.1)
