"""Damaged files get a clear refusal or a right answer. ORBITALC_FUZZ=N tries N times as many."""

import json
import os
import random
import resource
import shutil
import signal
import zipfile
from collections import Counter

import numpy as np
import onnx
import psutil
import pytest

import orbitalc
from orbitalc.data import Provenance, Reading, load_trials
from orbitalc.data.preprocessing import Preprocessing
from orbitalc.pipelines.source import check_import, open_source
from orbitalc.studies.study_file import read_study
from tests.fuzz_models import MODELS
from tests.mutations import VALUES, damaged_bytes, damaged_json, damaged_model
from tests.recordings import CODES, CUT, FORMATS, ONSETS, TRIALS
from tests.support import Net, assert_close, signed_trials
from tests.test_data_support import changed, saved, study

EFFORT = int(os.environ.get("ORBITALC_FUZZ", 1))
PATIENCE = 20  # seconds of processor time for one file


def fuzz(count, attempt, some_survive=True):
    """Calls `attempt` with seeded generators. Only orbitalc's own errors may come out of it."""
    before = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it hangs"))
    outcomes = Counter()
    try:
        for seed in range(count * EFFORT):
            signal.setitimer(signal.ITIMER_PROF, PATIENCE)
            try:
                attempt(random.Random(seed))
                outcomes["read"] += 1
            except orbitalc.OrbitalcError as error:
                assert "fit in memory" not in str(error), f"with the seed {seed}"
                outcomes["refused"] += 1
            except BaseException:
                print(f"with the seed {seed}")
                raise
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert outcomes["refused"], "the damage is too light"
    assert outcomes["read"] or not some_survive, "the damage is too heavy"


@pytest.fixture
def memory_cap():
    """A header that lies must fail the test, and not the machine."""
    pytest.importorskip("mne")
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def read(path, options):
    return load_trials(path, Reading.parse(options))


@pytest.mark.parametrize("build", MODELS)
def test_onnx_files(build, tmp_path):
    model, path = build(), tmp_path / "model.onnx"

    def attempt(random):
        if random.random() < 0.25:
            path.write_bytes(damaged_bytes(model.SerializeToString(), random))
        else:
            path.write_bytes(damaged_model(model, random).SerializeToString())
        check_import(open_source(path, None, None))

    fuzz(100, attempt)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_files_are_read_whole_or_not_at_all(save, tmp_path):
    arrays, path = study(8), tmp_path / "trials.npz"
    save(path, **arrays | {"X": arrays["X"][..., :8]})
    content, expected = path.read_bytes(), vars(read(path, {}))

    def attempt(random):
        path.write_bytes(damaged_bytes(content, random))
        np.testing.assert_equal(vars(read(path, {})), expected)

    fuzz(400, attempt)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FORMATS)
def test_recordings(name, tmp_path, memory_cap):
    """They have no checksums, so a changed sample cannot be told. A missing end can."""
    (folder := tmp_path / "séance 1").mkdir()
    (write, options), path = FORMATS[name], folder / name
    write(path)
    content, trials = path.read_bytes(), read(path, options)
    np.testing.assert_allclose(trials.signals, TRIALS, atol=1e-7)
    assert trials.label_indices(["left", "right"]).tolist() == [0, 1, 1, 0]
    assert (trials.electrodes, trials.sfreq, trials.unit) == (("C3", "C4"), 100, "V")

    def attempt(random):
        path.write_bytes(damaged := damaged_bytes(content, random, random.choice([1000, None])))
        found = read(path, options)
        if content.startswith(damaged) and name != "run.vhdr":
            np.testing.assert_array_equal(found.signals, trials.signals)

    fuzz(4 if name == "run.set" else 40, attempt, some_survive=False)  # a .set is slow


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["run-eve.fif", "run.eve"])
def test_events_files(name, tmp_path, memory_cap):
    mne = pytest.importorskip("mne")
    FORMATS["run.fif"][0](recording := tmp_path / "run.fif")
    mne.write_events(path := tmp_path / name, np.column_stack([ONSETS, 0 * ONSETS, CODES]))
    content = path.read_bytes()

    def attempt(random):
        path.write_bytes(damaged_bytes(content, random))
        read(recording, CUT | {"events": [path]})

    fuzz(40, attempt)


@pytest.mark.parametrize(
    ("name", "at", "new"),
    [
        ("run.fif", -4, b"\0\0\0\x24"),  # the last tag leads back to the second
        ("run.gdf", 255, b"\x7f"),  # two billion channels
        ("run.gdf", -25, b"\x7f"),  # as many events
        ("run.set", 176, b"\0"),  # the samples have no type
    ],
)
def test_a_recording_that_would_stop_mne(name, at, new, tmp_path, memory_cap):
    FORMATS[name][0](path := tmp_path / name)
    content = path.read_bytes()
    path.write_bytes(content[:at] + new + content[at:][len(new) :])
    with pytest.raises(orbitalc.InputError, match="truncated or damaged"):
        read(path, CUT)


STUDY = {
    "seeds": [0, 1],
    "eps": 0.01,
    "epochs": 2,
    "reductions": [0.25],
    "sweep": [0.001],
    "recoveries": ["clean"],
    "precisions": ["fp16"],
    "max_parameters": 5000,
    "clean_tolerance": 0.1,
    "published": "paper.toml",
    "datasets": [
        {"name": "a", "data": ["s{subject:02}.npz"], "subjects": [1], "band": [4, 38], "sfreq": 128}
        | {"holdout": 0.2, "unit": "uV", "electrodes": ["C3"], "classes": ["left", "right", "feet"]}
    ],
}


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def test_study_files(tmp_path, pytestconfig):
    saved(tmp_path / "s01.npz", changed(study(12), session=None))
    files = tmp_path / "study.toml", tmp_path / "paper.toml"
    published = (pytestconfig.rootpath / "examples/paper-findings.toml").read_bytes()

    def written(table):
        return "".join(f"{key} = {as_toml(value)}\r\n" for key, value in table.items()).encode()

    def attempt(random):
        contents, at = [written(STUDY), published], random.randrange(4)
        if at < 2:
            contents[at] = damaged_bytes(contents[at], random)
        else:
            contents[0] = written(damaged_json(STUDY, random))
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content)
        plan = read_study(files[0])
        json.dumps(plan.describe(), allow_nan=False)  # as results.json will, after all the work
        plan.datasets[0].load(plan.datasets[0].subjects[0])

    fuzz(300, attempt)


def with_metadata(path):
    net, trials = Net(3, 128), read(study(8), {})
    net.dense("x", 3 * 128, 3)
    known = Provenance(Preprocessing.fit(trials, (4, 38)), ("left", "right", "feet"))
    known = known.remembering(known.inputs(trials, net.shape), trials.is_test)
    onnx.helper.set_model_props(model := net.model(), known.to_metadata())
    onnx.save(model, path)
    return path


def elm(path):
    orbitalc.train("splr-elm", study(8), output=path, units=16, progress=False)
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("build", [with_metadata, elm])
def test_metadata(build, tmp_path):
    model, data = onnx.load(build(path := tmp_path / "model.onnx")), study(8)
    records = {entry.key: json.loads(entry.value) for entry in model.metadata_props}

    def attempt(random):
        damaged = damaged_json(records, random)
        onnx.helper.set_model_props(model, {key: json.dumps(x) for key, x in damaged.items()})
        onnx.save(model, path)
        if build is elm:
            orbitalc.SPLRClassifier.load(path).predict(data["X"])
        assert np.isfinite(orbitalc.predict(path, data).scores).all()

    fuzz(100, attempt)


@pytest.mark.parametrize("target", ["onnx", "cpu", "jetson-fp16"])
def test_artifacts_give_their_answer_or_none(target, tmp_path):
    net, trials = Net(6), signed_trials((6,))
    net.dense("x", 6, 2)
    whole = orbitalc.compile(net.save(tmp_path / "a.onnx"), target=target, output=tmp_path / "a")
    expected, folder = orbitalc.load(whole)(trials), tmp_path / "copy"

    def attempt(random):
        shutil.copytree(whole.path, folder, dirs_exist_ok=True)
        path = folder / random.choice(["report.json", *whole.report["files"]])
        if (choice := random.randrange(8)) < 4:
            (folder / "report.json").write_text(json.dumps(damaged_json(whole.report, random)))
        elif choice == 4:
            path.unlink()
        else:
            path.write_bytes(damaged_bytes(path.read_bytes(), random))
        assert_close(orbitalc.load(folder)(trials), expected)
        orbitalc.predict(folder, trials)
        orbitalc.verify(folder)

    fuzz(40, attempt)


@pytest.mark.parametrize(
    "value",
    [x for x in VALUES if not isinstance(x, int)] + ["[" * 10**5],
    ids=lambda x: repr(x)[:9],
)
def test_a_report_that_is_no_report(value, tmp_path):
    (tmp_path / "report.json").write_text(value if isinstance(value, str) else json.dumps(value))
    with pytest.raises(orbitalc.InputError, match="damaged"):
        orbitalc.load(tmp_path)


def test_pt2_files(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    from orbitalc.frontend import torch_export

    nn, path = torch.nn, tmp_path / "model.pt2"
    layers = nn.Conv1d(2, 2, 3, padding=1), nn.BatchNorm1d(2), nn.AvgPool1d(2), nn.Flatten()
    torch.export.save(
        torch.export.export(nn.Sequential(*layers).eval(), (torch.ones(1, 2, 8),)), path
    )
    with zipfile.ZipFile(path) as archive:
        content, entries = path.read_bytes(), {x: archive.read(x) for x in archive.namelist()}
    records = {name: json.loads(data) for name, data in entries.items() if name.endswith(".json")}
    program = next(name for name in records if name.endswith("models/model.json"))

    def run_once(module, trial, sizes, _):
        torch_export._run(module, np.stack([trial] * sizes[0]))

    monkeypatch.setattr(torch_export, "_export", run_once)  # the translation takes a second

    def attempt(random):
        if random.random() < 0.2:
            path.write_bytes(damaged_bytes(content, random))
        else:
            name = random.choice([program, program, *(x for x in records if "weights" in x)])
            with zipfile.ZipFile(path, "w") as archive:
                damaged = {name: json.dumps(damaged_json(records[name], random))}
                for entry in (entries | damaged).items():
                    archive.writestr(*entry)
        torch_export.read_pt2(path)

    fuzz(100, attempt)
