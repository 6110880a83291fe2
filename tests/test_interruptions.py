"""Kills, Ctrl-C, a full disk and two writers at once leave the old result or the new one."""

import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import orbitalc
from orbitalc.files.folders import settle
from orbitalc.files.scratch import scratch_folder, write_whole
from orbitalc.pipelines.artifact import Artifact, seal, staged
from orbitalc.studies.output import Output
from orbitalc.targets import cache
from tests.support import Net, assert_close, onnx_runtime, signed_trials

REPORT = {"target": "onnx", "input_shape": [1], "details": {}, "pruning": None}
REPORT["verification"] = {"tolerance": 1e-4}
STEPS = ("rename", "replace", "unlink", "rmdir", "mkdir")


def tree(folder):
    """Hidden files too."""
    paths = folder.rglob("*")
    return {str(x.relative_to(folder)): x.is_file() and x.read_bytes() for x in paths}


def fill(folder, version):
    for name in ("model.onnx", "model.c", f"{version}/deep/only"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(version)


def write_artifact(destination, version):
    with staged(destination, None) as folder:
        fill(folder, version)
        seal(folder, REPORT)


def write_study(destination, version):
    record = {"title": version, "versions": {"orbitalc": orbitalc.__version__}}
    with Output(destination).publishing(record) as folder:
        fill(folder, version)


def stopped_at(step, stop, write):
    """Whether `write` got as far as that change to the disk, in a process of its own."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -stop)
        return code != 0
    count = itertools.count()

    def counted(change):
        def call(*arguments, **options):
            if next(count) == step:
                signal.raise_signal(stop)
            return change(*arguments, **options)

        return call

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for name in STEPS:
            setattr(os, name, counted(getattr(os, name)))
        write()
        os._exit(0)
    except KeyboardInterrupt:
        signal.signal(stop, signal.SIG_DFL)
        signal.raise_signal(stop)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("write", [write_artifact, write_study])
def test_a_stop_at_any_step_leaves_one_whole_version(write, stop, tmp_path):
    def visible(folder):
        return {x: data for x, data in tree(folder).items() if data and not x.startswith(".")}

    for version in ("old", "new", "next"):
        write(tmp_path / version, version)
        (tmp_path / version / "notes.txt").write_text("mine")
    old, new, outcomes = visible(tmp_path / "old"), visible(tmp_path / "new"), []
    for step in itertools.count():
        folder = shutil.copytree(tmp_path / "old", tmp_path / str(step))
        if not stopped_at(step, stop, lambda folder=folder: write(folder, "new")):
            break
        left = visible(folder).items()
        assert left <= old.items() or left <= new.items()
        if stop == signal.SIGKILL:
            Artifact.open(folder) if write is write_artifact else Output(folder)
        outcomes.append([old, new].index(visible(folder)))
        write(folder, "next")
        assert visible(folder) == visible(tmp_path / "next")
        assert {x for x, data in tree(folder).items() if data} <= tree(tmp_path / "next").keys()
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


@pytest.mark.parametrize("write", [write_artifact, write_study])
def test_writers_at_once_leave_one_whole_version(write, tmp_path):
    versions = [f"v{number}" for number in range(4)]
    for version in versions:
        write(tmp_path / version, version)
    with ThreadPoolExecutor(len(versions)) as pool:
        for turn in range(8):
            folder = tmp_path / f"turn{turn // 2}" / "out"
            list(pool.map(write, [folder] * len(versions), versions))
            assert tree(folder) in [tree(tmp_path / version) for version in versions]
            assert os.listdir(folder.parent) == ["out"]


def test_a_strangers_pending_files_reach_nothing_of_the_users(tmp_path):
    write_artifact(folder := tmp_path / "out", "old")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/secret").write_text("old")
    (pending := folder / ".orbitalc-pending").mkdir()
    (pending / "new").symlink_to(tmp_path / "mine")
    sha = Artifact.read(shutil.copytree(folder, tmp_path / "copy", symlinks=True)).report["files"]
    (pending / "old.json").write_text(json.dumps({"../mine/secret": sha["model.c"]}))
    settle(folder)
    assert tree(tmp_path / "mine") == {"secret": b"old"} and not (folder / "secret").exists()


def test_the_scratch_of_a_live_writer_stays(tmp_path):
    with scratch_folder(tmp_path) as live:
        write_whole(tmp_path / "file", b"new")
        assert live.is_dir()
    assert tree(tmp_path) == {"file": b"new"}


@contextmanager
def disk_full_after(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with pytest.raises((OSError, orbitalc.OrbitalcError), match=r"too large|size limit"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def dense_model(path, seed=0):
    net = Net(8, seed=seed)
    net.dense("x", 8, 2)
    return net.save(path)


@pytest.mark.parametrize("output", ["out", "new/folders/out"])
@pytest.mark.parametrize(("target", "size"), [("onnx", 100), ("onnx", 3000), ("cpu", 12000)])
def test_a_full_disk_changes_nothing(target, size, output, tmp_path, monkeypatch):
    monkeypatch.setenv("ORBITALC_CACHE", str(tmp_path / "cache"))
    cache.cache_folder("cpu")
    orbitalc.compile(dense_model(tmp_path / "a.onnx"), target="onnx", output=tmp_path / "out")
    model, before = dense_model(tmp_path / "b.onnx", seed=1), tree(tmp_path)
    with disk_full_after(size):
        orbitalc.compile(model, target=target, output=tmp_path / output)
    assert tree(tmp_path) == before


@pytest.mark.parametrize("name", ["model.onnx", "new/model.onnx"])
def test_a_full_disk_leaves_the_earlier_file(name, tmp_path):
    write_whole(tmp_path / "model.onnx", b"old")
    with disk_full_after(10):
        write_whole(tmp_path / name, bytes(100))
    assert tree(tmp_path) == {"model.onnx": b"old"}


def test_a_terminated_compile_leaves_nothing(tmp_path):
    dense_model(tmp_path / "a.onnx")
    script = (
        "import signal, orbitalc.api.compiling as api\n"
        "api.write_page = lambda *_: signal.raise_signal(signal.SIGTERM)\n"
        "import orbitalc.__main__"
    )
    words = ["compile", "a.onnx", "--target", "onnx"]
    done = subprocess.run([sys.executable, "-c", script, *words], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr.strip()) == (130, b"orbitalc: interrupted")
    assert os.listdir(tmp_path) == ["a.onnx"]


def test_two_compiles_share_a_folder_and_a_cache(tmp_path, monkeypatch):
    models = [dense_model(tmp_path / f"{seed}.onnx", seed) for seed in (0, 1)]
    together = threading.Barrier(2, timeout=120)
    monkeypatch.setattr("orbitalc.api.compiling.write_page", lambda *_: together.wait())
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda x: orbitalc.compile(x, target="cpu", output=tmp_path / "out"), models))
    winner, trials = Artifact.open(tmp_path / "out"), signed_trials((8,))
    assert not winner.changed_files()
    expected = onnx_runtime(models[int(winner.report["model"])], trials)
    assert_close(orbitalc.load(winner)(trials), *expected)


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Asks the cache for a pair of files. `built` lists those that it had to make."""
    monkeypatch.setenv("ORBITALC_CACHE", str(tmp_path))

    def ask(name):
        def build(folder):
            ask.built.append(name)
            for file in (files := [folder / "a.npy", folder / "a.so"]):
                file.write_text(name * 1000)
            return files

        return cache.cached_file("kind", name.encode(), ".so", build)

    ask.built = []
    return ask


@pytest.mark.parametrize("suffix", [".so", ".npy", ".sha256"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 10)])
def test_a_damaged_build_is_made_again(damage, suffix, cached):
    damage(cached("a").with_suffix(suffix))
    assert cached("a").read_text() == cached("a").with_suffix(".npy").read_text() == "a" * 1000
    assert cached.built == ["a", "a"]


def test_the_cache_drops_what_was_used_longest_ago(cached, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 7000)
    paths = {name: cached(name) for name in "abcd"}
    assert all(path.exists() for path in paths.values())  # any may be in use
    (mine := paths["a"].with_name("mine.so")).write_bytes(bytes(9000))
    os.utime(mine, (0, 0))
    for age, path in enumerate(paths.values()):
        for file in path.parent.glob(f"{path.stem}.*"):
            os.utime(file, (age, age))
    cached("a"), cached("e")
    assert [name for name, path in paths.items() if path.exists()] == ["a", "d"]
    assert mine.exists() and len(os.listdir(mine.parent)) == 10
