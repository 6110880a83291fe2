"""PyTorch models through `orbitalc.compile` and the command line."""

import subprocess
import sys

import pytest

import orbitalc
from tests.support import assert_close, onnx_runtime, signed_trials

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture
def module():
    torch.manual_seed(0)
    layers = nn.Conv1d(3, 8, 9), nn.BatchNorm1d(8), nn.ELU(), nn.Dropout(0.25), nn.AvgPool1d(4)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 14, 2)).eval()


def test_a_module_compiles_for_any_batch(module, tmp_path):
    trials = signed_trials((3, 64), 5)
    artifact = orbitalc.compile(module, torch.zeros(1, 3, 64), target="cpu", output=tmp_path)
    expected = module(torch.tensor(trials)).detach().numpy()
    assert_close(orbitalc.load(artifact)(trials), expected)
    assert_close(*onnx_runtime(artifact.path / "model.onnx", trials), expected)
    assert_close(
        orbitalc.to_torch(artifact.path / "source.onnx")(torch.tensor(trials)).detach().numpy(),
        expected,
    )


def test_a_pt2_file_is_pruned_on_the_command_line(module, tmp_path):
    torch.export.save(torch.export.export(module, (torch.zeros(1, 3, 64),)), tmp_path / "net.pt2")
    command = [sys.executable, "-m", "orbitalc", "compile", "net.pt2", "--target", "onnx"]
    summary = subprocess.check_output([*command, "--prune", "0.25"], cwd=tmp_path, text=True)
    assert "8 to 6" in summary
    assert orbitalc.verify(tmp_path / "build/net-onnx")["passed"]
