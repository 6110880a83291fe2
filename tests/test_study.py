"""Whole studies: in this process, on a local cluster and on a scheduler, all on loopback."""

import csv
import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client

import orbitalc
from orbitalc.cli import commands
from orbitalc.studies import cluster
from orbitalc.studies.output import STORE_FOLDER
from tests.study_support import TEST, subject_arrays, with_shuffled_test_labels, write_study

pytestmark = [pytest.mark.xdist_group("studies"), pytest.mark.usefixtures("no_page")]
PUBLISHED = str(Path(__file__).parents[1] / "examples/paper-findings.toml")
PATIENCE = 300


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    file = write_study(folder, published=PUBLISHED)
    return orbitalc.study(file, output=folder / "out", workers=1, progress=False)


@pytest.fixture
def no_page(monkeypatch):
    """Drawing the figures would take most of a test's time."""
    monkeypatch.setattr("orbitalc.api.studies.write_study_page", lambda *_: None)


def study_file(reference):
    return reference.path.parent / "study.toml"


def stored(output):
    return {path.name: path.stat().st_mtime_ns for path in output.glob(f"{STORE_FOLDER}/*-*.json")}


def rerun(reference, folder, **settings):
    """The report of a changed study in a copy of the folder, and the jobs that it had to run."""
    shutil.copytree(reference.path, folder / "out")
    before = stored(folder / "out")
    file = write_study(folder, **{"published": PUBLISHED} | settings)
    report = orbitalc.study(file, output=folder / "out", workers=1, progress=False).report
    made = (name.split("-")[0] for name, _ in stored(folder / "out").items() - before.items())
    return report, Counter(step for step in made if step != "written")


def assert_same_files(output, reference):
    for path in (reference.path / "results.json", *reference.path.glob("*.csv")):
        assert (output / path.name).read_text() == path.read_text()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def python(*arguments, cwd):
    process = subprocess.Popen([sys.executable, *arguments], cwd=cwd, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_the_tables_follow_from_the_runs(reference):
    (cohort,) = reference.report["cohorts"]
    assert json.loads((reference.path / "results.json").read_text()) == reference.report
    with (reference.path / "runs.csv").open() as file:
        runs = list(csv.DictReader(file))
    assert len(runs) == 2 * 2 * 6

    def robust(name):
        return np.mean([float(row["test_robust"]) for row in runs if row["name"] == name])

    for candidate in cohort["candidates"]:
        assert candidate["test"]["robust"]["value"] == pytest.approx(
            robust(candidate["name"]), 1e-5
        )
    pairs = {(one["candidate"], one["baseline"]) for one in cohort["comparisons"]}
    assert pairs >= {("S25-TRADES", other) for other in ("Full", "Full-TRADES", "S25-clean")}
    moved = cohort["transitions"][0]
    assert (moved["candidate"], moved["trials"]) == ("S25-TRADES", 4 * TEST)
    net = (moved["rescued"] - moved["lost"]) / moved["trials"]
    assert net == pytest.approx(robust("S25-TRADES") - robust("Full"), abs=1e-5)
    assert [point["eps"] for point in cohort["sweeps"][0]["points"]] == [0, 0.01, 0.02]
    assert len(cohort["findings"]) == 7
    assert cohort["published"][0]["measured"] == cohort["candidates"][0]["test"]["robust"]


def test_a_run_is_the_model_that_train_gives(reference, tmp_path):
    data = reference.path.parent / "s02.npz"
    model = orbitalc.train(
        "eegnet", data, recipe="paper", seed=1, epochs=50, output=tmp_path / "m.onnx"
    )
    run = reference.report["cohorts"][0]["runs"][-1]
    full, splits = run["candidates"][0], model.report["splits"]
    assert run["screen_split"]["trials"] == splits["validation"]["trials"]
    assert full["screen"]["clean"]["value"] == pytest.approx(splits["validation"]["accuracy"])
    assert full["test"]["clean"]["value"] == pytest.approx(splits["test"]["accuracy"])


def test_a_scheduler_gives_the_same_results_even_if_a_worker_is_killed(reference, tmp_path):
    common = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    common.append(f"--scheduler-file={tmp_path / 'scheduler.json'}")
    worker = ["-m", "distributed.cli.dask_worker", *common, "--nthreads=2", "--no-nanny"]
    with (
        python("-m", "distributed.cli.dask_scheduler", "--port=0", *common, cwd=tmp_path),
        python(*worker, "--name=doomed", cwd=tmp_path) as doomed,
        python(*worker, "--name=spared", cwd=tmp_path),
        Client(scheduler_file=tmp_path / "scheduler.json", set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=PATIENCE)
        options = {"scheduler": client.scheduler.address, "progress": False}
        orbitalc.study(study_file(reference), output=tmp_path / "two", **options)
        assert_same_files(tmp_path / "two", reference)

        workers = client.scheduler_info()["workers"]
        (address,) = (address for address in workers if workers[address]["name"] == "doomed")
        with ThreadPoolExecutor(1) as pool:
            output = tmp_path / "killed"
            running = pool.submit(orbitalc.study, study_file(reference), output=output, **options)
            wait_for(lambda: running.done() or (stored(output) and client.processing()[address]))
            assert not running.done()
            doomed.kill()
            running.result(PATIENCE)
        assert_same_files(output, reference)


def test_a_killed_script_leaves_no_process_and_its_study_resumes(reference, tmp_path):
    """The script has no main guard."""
    output = tmp_path / "out"
    call = f"orbitalc.study({str(study_file(reference))!r}, output='out', workers=2)"
    (tmp_path / "script.py").write_text(f"import orbitalc\n{call}\n")
    with python("script.py", cwd=tmp_path) as script:
        wait_for(lambda: script.poll() is not None or len(stored(output)) >= 6)
        children = psutil.Process(script.pid).children(recursive=True)
        sockets = []
        for process in (psutil.Process(script.pid), *children):
            with suppress(psutil.NoSuchProcess):  # a C compiler comes and goes
                sockets += process.net_connections()
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    killed = time.monotonic()
    wait_for(lambda: not any(map(is_alive, children)))
    assert time.monotonic() - killed < 20
    assert not (output / "results.json").exists()

    damaged, *intact = sorted(stored(output).items())
    (output / STORE_FOLDER / damaged[0]).write_text('{"format_version": 1, "prod')
    orbitalc.study(study_file(reference), output=output, workers=1, progress=False)
    assert_same_files(output, reference)
    assert set(intact) <= stored(output).items()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, set()),
        ({"clean_tolerance": 0.5, "title": "other"}, set()),
        ({"sweep": [0.001]}, {"confirm"}),
        ({"recovery_epochs": 2, "seeds": [0]}, {"recover", "screen", "confirm"}),
    ],
)
def test_moved_data_and_a_changed_setting_rerun_only_what_is_affected(
    reference, tmp_path, settings, steps
):
    assert set(rerun(reference, tmp_path, **settings)[1]) == steps


def test_a_new_eps_recovers_again_only_with_trades(reference, tmp_path):
    _, jobs = rerun(reference, tmp_path, subjects=[1], seeds=[0], eps=0.03)
    assert (jobs["train"], jobs["recover"]) == (0, 2)


def test_shuffled_test_labels_change_nothing_but_the_confirmation(reference, tmp_path):
    np.savez(tmp_path / "s01.npz", **with_shuffled_test_labels(subject_arrays(1)))
    report, jobs = rerun(reference, tmp_path)
    assert set(jobs) == {"confirm"}
    (before,), (after,) = reference.report["cohorts"], report["cohorts"]
    assert before["candidates"] != after["candidates"]
    for old, new in zip([before, *before["runs"]], [after, *after["runs"]], strict=True):
        assert old["points"] == new["points"]
        untested = [[one | {"test": None} for one in part["candidates"]] for part in (old, new)]
        assert untested[0] == untested[1]


def test_failing_subjects_do_not_lose_the_others(reference, tmp_path):
    arrays = subject_arrays(4)
    np.savez(tmp_path / "s04.npz", **arrays | {"y": np.zeros_like(arrays["y"])})
    report, _ = rerun(reference, tmp_path, subjects=[3, 1, 4, 2])
    assert report["cohorts"] == reference.report["cohorts"]
    assert [(one["subject"], one["seed"]) for one in report["failures"]] == [
        ("3", None),
        ("4", 0),
        ("4", 1),
    ]
    assert "at least 2 classes" in report["failures"][1]["error"]

    arguments = ["study", f"{tmp_path}/study.toml", "-o", f"{tmp_path}/out", "--workers=1"]
    done = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    assert done.exit_code == 1
    assert done.stdout.startswith(report["verdict"][0])
    assert "Subject 3 of toy failed" in done.stderr


def test_a_study_in_which_nothing_finishes_is_an_error(tmp_path):
    with pytest.raises(orbitalc.InputError, match=r"no subject finished.*s09\.npz does not exist"):
        orbitalc.study(write_study(tmp_path, [9]), output=tmp_path / "out", workers=1)


def test_names_stay_text_in_tables(reference, tmp_path):
    rerun(reference, tmp_path, name="=1+1")
    with (tmp_path / "out/candidates.csv").open() as file:
        assert {row["dataset"] for row in csv.DictReader(file)} == {"'=1+1"}


@pytest.mark.parametrize("name", ["report.html", "runs.csv"])
def test_a_users_files_are_never_replaced(reference, tmp_path, name):
    output = shutil.copytree(reference.path, tmp_path / "out")
    for mine in (name, "notes.txt"):
        (output / mine).write_text("mine")
    with pytest.raises(orbitalc.InputError, match=f"holds {name}"):
        orbitalc.study(study_file(reference), output=output, workers=1)
    (output / name).rename(output / "kept")
    orbitalc.study(study_file(reference), output=output, workers=1)
    assert (output / "notes.txt").read_text() == (output / "kept").read_text() == "mine"


def test_without_dask_the_message_says_how_to_get_it(reference, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda _: None)
    with pytest.raises(orbitalc.MissingToolError, match=r"pip install .* the study extra"):
        orbitalc.study(study_file(reference), output=tmp_path)


def test_a_new_process_can_open_one_cluster_after_another():
    script = "from orbitalc.studies.cluster import open_workers\n"
    script += "with open_workers(2, None): pass\n" * 2
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("address", ["foo://127.0.0.1:1", "127.0.0.1"])
def test_a_malformed_address_is_bad_input(tmp_path, address):
    with pytest.raises(orbitalc.InputError, match="there is no Dask scheduler at"):
        orbitalc.study(write_study(tmp_path), output=tmp_path / "out", scheduler=address)


def test_a_lower_precision_is_compared_with_the_model_that_it_was_made_from(tmp_path):
    few = {"seeds": [0], "recoveries": ["none"], "sweep": [], "epochs": 20}
    file = write_study(tmp_path, subjects=[1], precisions=["int8"], **few)
    (cohort,) = orbitalc.study(file, output=tmp_path / "out", workers=1, progress=False).report[
        "cohorts"
    ]
    tests = {one["name"]: one["test"] for one in cohort["candidates"]}
    assert list(tests) == ["Full", "Full-INT8", "S25-raw", "S25-raw-INT8"]
    assert tests["Full"]["certified"] and tests["Full-INT8"]["certified"] is None
    assert abs(tests["Full-INT8"]["clean"]["value"] - tests["Full"]["clean"]["value"]) < 2 / TEST
    baselines = {c["baseline"] for c in cohort["comparisons"] if c["candidate"] == "S25-raw-INT8"}
    assert baselines == {"Full", "S25-raw"}
