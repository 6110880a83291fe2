"""Runs the examples as their users would."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.decoders import balanced_eegnet
from tests.graphs import require_programs

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_notebook_prunes_a_module_and_keeps_its_accuracy(monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("mne")
    from tests.stand_ins.braindecode import stand_in

    stand_in(monkeypatch)
    cells = runpy.run_path(str(EXAMPLES / "notebook.py"))
    stages, accuracy = cells["artifact"].report["stages"], cells["accuracy"]
    assert stages["pruned"]["parameters"] < 0.8 * stages["source"]["parameters"]
    assert (accuracy["split"], accuracy["trials"]) == ("test", 40) and accuracy["recovered"] > 0.9
    assert 0.5 < cells["robustness"]["robust"] <= accuracy["recovered"]
    answers = np.array(["left", "right"])[cells["scores"].argmax(1)]
    assert (cells["predictions"].labels == answers).all()


def test_the_firmware_classifies_as_the_onnx_file_does():
    require_programs("cc", "arm-none-eabi-gcc")
    net, trials, answers = balanced_eegnet(24)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = ["sh", EXAMPLES / "firmware/build.sh", net.save("my model.onnx")]
    subprocess.run(script, env=os.environ | {"PATH": path}, check=True)
    printed = subprocess.check_output("build/firmware/classify", input=trials.tobytes())
    assert list(map(int, printed.split())) == answers.tolist()
    symbols = subprocess.check_output(
        ["arm-none-eabi-nm", "build/firmware/libdecoder.a"], text=True
    )
    assert "T classify" in symbols and "T decoder_run" in symbols


def test_the_mnist_core_improves_as_it_learns(shared, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mnist_fpga.py", str(shared / "data/vision/mnist.npz")])
    runpy.run_path(str(EXAMPLES / "mnist_fpga.py"))
    before, after = map(float, re.findall(r": ([\d.]+)%", capsys.readouterr().out))
    assert before + 5 < after > 92
    assert Path("learned.npz").exists() and Path("build/elm-zcu104-splr/splr_top.v").exists()
