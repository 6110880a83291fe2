"""Runs the code blocks of the README and the manual, page by page, on tiny stand-in files.

A page's blocks share a folder and, in Python, their variables. A new block is run unless `NOT_RUN`
lists it. What it takes for granted goes into `files`, `variables` or `EARLIER`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import click
import numpy as np
import pytest

import orbitalc
from orbitalc.cli import commands
from orbitalc.pipelines.decoder_training import Learning
from orbitalc.studies.cluster import open_workers
from tests.study_support import write_study
from tests.test_data_support import command, saved, study

pytest.importorskip("torch")

from tests.stand_ins.braindecode import stand_in

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}

# Text in a shell line or in a whole block of another language, and why that is not run.
NOT_RUN = {
    "pip install": "downloads",
    "make test": "is this suite",
    "S001R04.edf": "test_workflow_recordings.py runs it on the real file",
    "graz_mi_biosig_sample.gdf": "test_workflow_recordings.py runs it on the real file",
    "ssvep_exo_s01_raw.fif": "test_workflow_recordings.py runs it on the real file",
    "SLURMCluster": "needs a cluster and a download",
    "run.bind(": "needs a GPU",
    "eegnet_create(": "needs the CUDA toolkit",
    "nvcc ": "needs the CUDA toolkit",
    "build_engine": "needs a Jetson",
    "trtexec ": "needs a Jetson",
    "vivado ": "needs Vivado",
    ".on_board(": "needs a ZCU104",
}
# What a page expects its reader to have run.
EARLIER = {
    "cpu.md": ["orbitalc compile eegnet.onnx --target cpu"],
    "robustness.md": ["orbitalc compile eegnet.onnx --target cpu"],
    "pytorch.md": ["cp examples/eegnet.onnx ."],
}
# The rest of the file around a piece of C, by page.
C_FILES = {
    "data.md": (
        '#include "build/subject-cpu/model.h"\n#include "build/subject-cpu/preprocess.h"\n'
        "subject_workspace workspace;\n"
        "void decode(const float *recorded, float *input, float *output) { %s }"
    )
}
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LANGUAGES = {"sh": "sh", "bash": "sh", "python": "python", "c": "c", "cpp": "c"}


def steps_of(page):
    """Each shell line and each other block, with its language."""
    for _, label, text in FENCE.findall(page.read_text(encoding="utf-8")):
        text = textwrap.dedent(text)
        unlabelled_shell = not label and re.match(r"(orbitalc|python3?|make|pip) ", text)
        language = "sh" if unlabelled_shell else LANGUAGES.get(label)
        if language == "sh":
            lines = text.replace("\\\n", " ").splitlines()
            yield from (("sh", line) for line in lines if shlex.split(line, comments=True))
        elif language:
            yield language, text


def digits(count):
    """Images in which the class is the column that is bright."""
    random = np.random.default_rng(count)
    images, labels = random.integers(64, size=(count, 8, 8), dtype=np.uint8), np.arange(count) % 3
    images[np.arange(count), :, 2 * labels] = 255
    return images, labels


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    for name in ("trials.npz", "subject.npz"):
        saved(folder / name, study())
    orbitalc.train("eegnet", folder / name, epochs=2, output=folder / "eegnet.onnx", progress=False)
    images, labels = digits(60)
    saved(folder / "mnist.npz", {"X": images, "y": labels})
    orbitalc.SPLRClassifier(units=32).fit(images, labels).save(folder / "elm.onnx")
    toy = write_study(folder / "examples", seeds=[0], epochs=2, recoveries=["none"])
    toy.rename(folder / "examples/paper-sim.toml")
    shutil.copy(ROOT / "examples/eegnet.onnx", folder / "examples")
    return folder


def variables(page):
    arrays, (images, labels) = study(), digits(30)
    known = {"orbitalc": orbitalc, "trials": arrays["X"], "frames": images, "labels": labels}
    if page == "splr.md":
        return known | {"X": images, "y": labels, "more_X": images, "more_y": labels}
    if page == "robustness.md":
        known["torchattacks"] = pytest.importorskip("torchattacks")
    if page == "cuda.md":
        known["trials"] = orbitalc.preprocess("eegnet.onnx", "subject.npz")
    return known | {"X": arrays["X"] * 1e-6, "y": arrays["y"][arrays["session"] == 1]}


@pytest.fixture
def hurried(monkeypatch):
    """Two epochs, one process, and no Yosys, which takes minutes and has its own test."""
    choose, which = Learning.choose, shutil.which
    monkeypatch.setattr(
        Learning, "choose", lambda recipe, seed, _, bar: choose(recipe, seed, 2, bar)
    )
    monkeypatch.setattr("orbitalc.api.studies.open_workers", lambda *_: open_workers(1, None))
    monkeypatch.setattr(shutil, "which", lambda x, **k: None if x == "yosys" else which(x, **k))


def run_shell(line, capsys):
    program, *words = shlex.split(line, comments=True)
    if program == "make":
        # The environment that it would install is the one that runs this test.
        plan = ["make", "-nC", ROOT, "--no-print-directory", "-o", ".venv/.demo", *words]
        for step in subprocess.check_output(plan, text=True).splitlines():
            run_shell(step.removeprefix(".venv/bin/"), capsys)
    elif program == "orbitalc":
        done = command(capsys, *arguments(line))
        assert done.code == 0 and done.stdout, f"{line}\n{done.stderr}"
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["sh", "-ec", line], env=os.environ | {"PATH": path}, check=True)


def arguments(line):
    words = shlex.split(line.split(" > ")[0], comments=True)[1:]
    # Which candidates a search keeps depends on the data.
    found = sorted(Path("found").glob("*.onnx"))
    return [str(found[0]) if found and word.startswith("found/") else word for word in words]


@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("page", [name for name, page in PAGES.items() if any(steps_of(page))])
def test_every_block_runs(page, files, hurried, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader"))
    stand_in(monkeypatch)
    namespace = variables(page)
    for language, text in [*(("sh", x) for x in EARLIER.get(page, ())), *steps_of(PAGES[page])]:
        code = compile(text, page, "exec") if language == "python" else None
        if any(marker in text for marker in NOT_RUN):
            if text.startswith("orbitalc "):
                name, *words = arguments(text)
                commands.commands[name].make_context(name, words, click.Context(commands))
        elif code:
            exec(code, namespace)
        elif language == "sh":
            run_shell(text, capsys)
        else:
            Path("classify.c").write_text(C_FILES.get(page, "%s") % text)
            run_shell("cc -Wall -Werror -fsyntax-only -Ibuild/eegnet-cpu classify.c", capsys)


def test_each_reason_for_not_running_is_still_needed():
    texts = [text for page in PAGES.values() for _, text in steps_of(page)]
    assert [marker for marker in NOT_RUN if not any(marker in text for text in texts)] == []


@pytest.mark.parametrize(
    "page", [*PAGES.values(), ROOT / "examples/README.md"], ids=lambda x: x.name
)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}
