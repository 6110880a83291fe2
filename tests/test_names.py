"""Names from a user's files stay text in everything that orbitalc writes, for every target."""

import csv
import html
import io
import os
import subprocess
import sys

import onnx
import pytest

import orbitalc
from orbitalc.data import Provenance, load_trials
from orbitalc.data.preprocessing import Preprocessing
from orbitalc.targets import target_names
from tests.support import Net
from tests.test_data_support import command, saved, study

PIECES = ['"', "'", "\n", "*/", "$(", "`", "[", "{{", "<script>", "\x1b[2J", "\\", ";", "é "]
# Wherever a piece gets through unchanged, the word that follows shows it.
HOSTILE = "=" + "".join(f"{piece}evil" for piece in PIECES)
CODE = (".c", ".h", ".cu", ".cuh", ".cpp", ".inc", ".v", ".tcl", ".sh", ".py", ".yml", ".xdc")


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORBITALC_CACHE", str(tmp_path / "my caché"))
    arrays, names = study(12), [f"{HOSTILE}{number}" for number in range(3)]
    arrays |= {"X": arrays["X"][..., :32], "ch_names": names, "class_names": names}
    return saved(f"{HOSTILE.replace('/', '')}.npz", arrays)


def hostile_model(data, path):
    net, trials = Net(3, 32), load_trials(data)
    net.input = f"{HOSTILE}input"
    x = net.add("Relu", net.conv(net.input, 4, 3, 29, name=f"{HOSTILE}conv"), name=HOSTILE)
    net.dense(x, 16, 3, name=f"{HOSTILE}output")
    net.initializers[0].name = net.nodes[0].input[1] = f"{HOSTILE}weight"
    known = Provenance(Preprocessing.fit(trials, (4, 38)), tuple(trials.class_names.values()))
    onnx.helper.set_model_props(model := net.model(), known.to_metadata() | {HOSTILE: HOSTILE})
    onnx.save(model, path)


def finished(capsys, *words, code=0):
    done = command(capsys, *words)
    assert done.code == code, done.stderr
    for raw in ("\x1b", "\nevil*"):
        assert raw not in done.stdout + done.stderr
    return done


@pytest.mark.parametrize("target", target_names())
def test_an_artifact(target, data, tmp_path, capsys, monkeypatch):
    model, options = data.replace(".npz", ".onnx"), ["--prune", "0.5", "--recover", "none"]
    if target == "zcu104-splr":
        orbitalc.train("splr-elm", data, output=model, units=16, progress=False)
        options = []
    else:
        hostile_model(data, model)
    if target == "zcu104-hls":
        pytest.importorskip("hls4ml")
    if target.startswith("zcu104"):  # simulators take long to build, and get no names
        monkeypatch.setenv("PATH", "")
    finished(capsys, "compile", model, "--target", target, "--data", data, *options)
    (folder,) = (tmp_path / "build").iterdir()
    for path in folder.rglob("*"):
        assert "evil" not in path.name
        if path.suffix in CODE:
            text = path.read_text()
            assert not [piece for piece in PIECES if f"{piece}evil" in text], path.name
    page = (folder / "report.html").read_text()
    assert html.escape("<script>evil") in page and "<script" not in page and "\x1b" not in page

    done = finished(capsys, "predict", folder, "--data", data)
    heading, *rows = csv.reader(io.StringIO(done.stdout))
    assert len(heading) == 5 and all(len(row) == 5 and row[1][:2] == "'=" for row in rows)


@pytest.mark.parametrize("target", ["jetson-fp16", "zcu104-splr"])
def test_a_suggested_command_names_the_folder(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    model = orbitalc.train("splr-elm", study(12), units=16, progress=False)
    if target == "jetson-fp16":
        (net := Net(4)).dense("x", 4, 2)
        model = net.save("a.onnx")
    folder = "-a b'$(exit)`é"
    notes = orbitalc.compile(model, target=target, output=folder).report["notes"]
    (advice,) = [note.rpartition(": ")[2] for note in notes if "$(exit)" in note]
    words = subprocess.check_output(["/bin/sh", "-c", f"printf '%s\\n' {advice}"], text=True)
    assert (tmp_path / words.splitlines()[-1]).parent == tmp_path / folder


def test_an_error_message(data, capsys):
    net = Net(4)
    net.add(HOSTILE, "x", name=HOSTILE)
    assert len(finished(capsys, "inspect", net.save("a.onnx"), code=2).stderr.splitlines()) == 1
    hostile_model(data, "a.onnx")
    assert "evil" in finished(capsys, "inspect", "a.onnx").stdout
    wrong = saved("b.npz", study(12))
    assert "evil" in finished(capsys, "predict", "a.onnx", "--data", wrong, code=2).stderr


def test_a_terminal_without_accents(data):
    hostile_model(data, "a.onnx")
    words = [sys.executable, "-m", "orbitalc", "inspect", "a.onnx"]
    assert rb"\xe9" in subprocess.check_output(
        words, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )


def test_a_file_name_that_is_not_utf_8(data, capsys):
    """As one from an old Windows share may be."""
    hostile_model(data, model := os.fsdecode(b"mod\xe8le.onnx"))
    assert "mod" in finished(capsys, "compile", model, "--target", "cpu").stdout
    assert orbitalc.verify(f"build/{model[:-5]}-cpu")["passed"]
