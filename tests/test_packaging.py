"""The wheel, used from outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = {"orbitalc": "orbitalc", "passes": "orbitalc/passes", "targets": "orbitalc/targets"}


def test_the_wheel_holds_every_file_and_compiles_the_example(tmp_path):
    project, expected = tmp_path / "project", set()
    for folder, installed in PACKAGES.items():
        copy = shutil.copytree(ROOT / folder, project / folder, ignore=lambda *_: ["__pycache__"])
        files = (path for path in copy.rglob("*") if path.is_file())
        expected |= {f"{installed}/{path.relative_to(copy)}" for path in files}
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=project, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(tmp_path / "site")
    script = (
        "import sys, orbitalc.passes; assert 'site/orbitalc' in orbitalc.passes.__file__\n"
        "for target in ('cpu', 'jetson-fp16'):\n"
        "    orbitalc.compile(sys.argv[1], target=target, prune=0.25)"
    )
    command = [sys.executable, "-c", script, ROOT / "examples/eegnet.onnx"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"}, check=True)
    assert (tmp_path / "build/eegnet-cpu/model.c").exists()
