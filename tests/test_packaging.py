"""A wheel and a git install, used from outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.graphs import require_programs

ROOT = Path(__file__).parents[1]
PACKAGES = {"orbitalc": "orbitalc", "passes": "orbitalc/passes", "targets": "orbitalc/targets"}
OFFLINE = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation")
CORE_ONLY = """
import sys
from importlib.machinery import PathFinder

class CoreFinder(PathFinder):
    def find_spec(name, *rest):
        extras = "torch", "onnxscript", "mne", "moabb", "distributed", "hls4ml", "cuda"
        return None if name in extras else PathFinder.find_spec(name, *rest)

sys.meta_path[sys.meta_path.index(PathFinder)] = CoreFinder
import numpy as np, pytest, orbitalc, orbitalc.passes
assert "site/orbitalc" in orbitalc.passes.__file__
model = sys.argv[1]
"""


@pytest.fixture
def project(tmp_path):
    for folder in PACKAGES:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, tmp_path / "project" / folder, ignore=ignore)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "project")
    return tmp_path / "project"


def run_installed(script, folder, **environment):
    command = [sys.executable, "-c", CORE_ONLY + script, ROOT / "examples/eegnet.onnx"]
    environment = os.environ | {"PYTHONPATH": "site"} | environment
    subprocess.run(command, cwd=folder, env=environment, check=True)


def test_the_wheel_holds_every_file_and_compiles_the_example(project, tmp_path):
    expected = {
        f"{installed}/{path.relative_to(project / folder)}"
        for folder, installed in PACKAGES.items()
        for path in (project / folder).rglob("*")
        if path.is_file()
    }
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", *OFFLINE, project], cwd=tmp_path, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        assert any(name.endswith("/LICENSE") for name in wheel.namelist())
        wheel.extractall(tmp_path / "site")
    run_installed("orbitalc.compile(model, target='cpu', prune=0.25)", tmp_path)
    assert (tmp_path / "build/eegnet-cpu/model.c").exists()


WITHOUT_PROGRAMS = """
with pytest.raises(orbitalc.MissingToolError, match="apt install gcc"):
    orbitalc.compile(model, target="cpu")
with pytest.raises(orbitalc.MissingToolError, match='pip install .*"torch>='):
    orbitalc.to_torch(model)
assert not {target["name"]: target for target in orbitalc.list_targets()}["cpu"]["can_build"]
for target in ("onnx", "cuda", "jetson-fp16", "jetson-int8"):
    artifact = orbitalc.compile(model, target=target, data="sim" if "int8" in target else None)
    orbitalc.verify(artifact)
assert orbitalc.bench("build/eegnet-onnx", batch=2, seconds=0.05)["latency_us"] > 0
elm = orbitalc.SPLRClassifier(units=32).fit(np.eye(8), np.arange(8) % 2).save("elm.onnx")
assert orbitalc.bench(orbitalc.compile(elm, target="zcu104-splr"))["cycles_are"] == "calculated"
"""


def test_a_git_install_needs_no_extra_and_only_cpu_needs_a_compiler(project, tmp_path):
    require_programs("git")
    git = ["git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "--no-verify", "--no-gpg-sign", "-m", "all"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    install = [sys.executable, "-m", "pip", "install", *OFFLINE, "--no-compile", "--target", "site"]
    subprocess.run([*install, f"git+{project.as_uri()}"], cwd=tmp_path, check=True)
    shutil.rmtree(project)
    run_installed(WITHOUT_PROGRAMS, tmp_path, PATH=str(tmp_path), CC="cc")
    for name in ("cuda/model.cu", "jetson-int8/build_engine.py", "onnx/report.html"):
        assert (tmp_path / f"build/eegnet-{name}").exists()
    assert (tmp_path / "build/elm-zcu104-splr/splr_readout.v").exists()
