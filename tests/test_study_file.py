"""Study files: what they may hold, and the message for each mistake."""

import re
from pathlib import Path

import numpy as np
import pytest

import orbitalc
from orbitalc.studies.study_file import read_study
from tests.study_support import subject_arrays, write_study

EXAMPLES = Path(__file__).parents[1] / "examples"
DATASET = '[[datasets]]\nname = "sim"\ndata = "sim:{subject}"\nsubjects = [1, 2]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1\n" + DATASET, "no key 'seed'; the nearest valid key is 'seeds'"),
        ("epsilon = 0.01\n" + DATASET, "no key 'epsilon'; the nearest valid key is 'eps'"),
        (DATASET.replace("datasets", "dataset"), "nearest valid key is 'datasets'"),
        (
            DATASET.replace("subjects", "subjcts"),
            "'subjcts' in [[datasets]]; the nearest valid key is 'subjects'",
        ),
        (DATASET + "seeds = [1]", "seeds is for the whole study; move it above [[datasets]]"),
        ("", "datasets is missing or empty"),
        ("seeds = []\n" + DATASET, "seeds is missing or empty"),
        ("seeds = 3\n" + DATASET, "seeds must be a list of whole numbers, not 3"),
        ("seeds = [1, 1]\n" + DATASET, "the seed 1 is listed twice"),
        ("seeds = [-1]\n" + DATASET, "the seed must be a whole number from 0"),
        ("epochs = true\n" + DATASET, "epochs must be a whole number"),
        ("eps = nan\n" + DATASET, "eps must be above zero"),
        ("reductions = [25]\n" + DATASET, "for 25% use 0.25"),
        ("reductions = [0]\n" + DATASET, "at least one reduction above zero"),
        ("clean_tolerance = 3\n" + DATASET, "is a fraction from 0 to 1"),
        ('architectures = ["EEGNet"]\n' + DATASET, "the nearest is 'eegnet'"),
        ('recoveries = ["auto"]\n' + DATASET, "no recovery 'auto'"),
        ('focus = "S25-trades"\n' + DATASET, "the nearest is 'S25-TRADES'"),
        ('target = "gpu"\n' + DATASET, "no target 'gpu'"),
        ("max_latency_us = 30\n" + DATASET, "a latency budget needs a target"),
        ('published = "absent.toml"\n' + DATASET, "absent.toml does not exist"),
        (DATASET + DATASET, "the dataset name 'sim' is listed twice"),
        (DATASET.replace(":{subject}", ""), "every subject would be the same"),
        (DATASET.replace("{subject}", "{subjet}"), "may hold {subject}"),
        (DATASET.replace("sim:", "${ORBITALC_UNSET}/"), "variable ORBITALC_UNSET, which is unset"),
        (DATASET.replace("sim:", "C:\\Users\\"), "backslashes in 'single quotes'"),
        (DATASET.replace("sim:", "data\\s"), "backslashes in 'single quotes'"),
        (DATASET.replace("sim:", "data\\train"), "backslashes in 'single quotes'"),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(orbitalc.InputError, match=re.escape(message)):
        orbitalc.study(tmp_path / "study.toml", output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_finds_its_data_from_anywhere(tmp_path, encoding):
    write_study(tmp_path / "data")
    text = "title = 'Übung'\r\n[[datasets]]\r\nname = 'a'\r\ndata = 'data\\s{subject:02}.npz'\r\n"
    (tmp_path / "study.toml").write_bytes(f"{text}subjects = [2]\r\n".encode(encoding))
    study = read_study(tmp_path / "study.toml")
    assert study.title == "Übung"
    np.testing.assert_array_equal(study.datasets[0].load("2").signals, subject_arrays(2)["X"])


@pytest.mark.parametrize(("name", "runs"), [("paper-iv2a", 54), ("paper-sim", 27), ("ssvep", 72)])
def test_the_examples_have_every_candidate_that_the_paper_names(monkeypatch, name, runs):
    monkeypatch.setenv("ORBITALC_TEST_DATA", "data")
    study = read_study(EXAMPLES / f"{name}.toml")
    entries = [*study.publication.figures, *study.publication.claims]
    named = {entry.get(key, "Full") for entry in entries for key in ("candidate", "baseline")}
    assert named <= {"Full", *study.procedure.plan([0, *study.procedure.reductions])}
    assert study.runs == runs
