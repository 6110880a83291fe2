"""What a newcomer is told: during long work, after a common slip, and when a package is missing."""

import os
import shlex
import signal
import subprocess
import sys
import time
import warnings
from importlib.metadata import PackageNotFoundError

import pytest

import orbitalc
from orbitalc import extras, waiting
from orbitalc.report.progress import status_bar
from orbitalc.targets.zcu104.tools import run_tool
from tests.support import Net, signed_trials
from tests.test_data_support import command


@pytest.fixture
def impatient(monkeypatch, no_notices_of_slow_steps):
    monkeypatch.setattr(waiting, "FIRST_NOTICE_S", 0.01)


@pytest.fixture
def model(tmp_path):
    net = Net(3, 16)
    net.dense("x", 48, 2)
    return net.save(tmp_path / "model.onnx")


def test_a_quick_step_says_nothing(capsys):
    with waiting.slow_step("Waiting"):
        time.sleep(0.05)
    assert capsys.readouterr() == ("", "")


def test_a_slow_tool_is_announced_on_stderr_until_it_ends(impatient, monkeypatch, capsys):
    monkeypatch.setattr(waiting, "LATER_NOTICES_S", 0.05)
    run_tool(["sleep", "0.5"], None)
    time.sleep(0.1)
    out, err = capsys.readouterr()
    assert not out and err.count("Running sleep") > 1
    time.sleep(0.2)
    assert capsys.readouterr() == ("", "")


def test_an_inner_step_speaks_for_the_outer_one(impatient, monkeypatch, capsys):
    monkeypatch.setattr(waiting, "FIRST_NOTICE_S", 0.3)
    with waiting.slow_step("Outer"), waiting.slow_step("Inner"):
        time.sleep(0.75)
    assert [line.split()[0] for line in capsys.readouterr().err.splitlines()] == ["Inner"]


@pytest.mark.parametrize("progress", [True, False])
def test_progress_decides_whether_a_compile_speaks(
    progress, impatient, model, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("ORBITALC_CACHE", str(tmp_path / "cache"))
    orbitalc.compile(model, target="cpu", output=tmp_path / "out", progress=progress)
    err = capsys.readouterr().err
    assert "Compiling C" in err if progress else not err


def test_ctrl_c_leaves_nothing_half_written(model, tmp_path):
    # This compiler presses Ctrl-C once it is asked for the library.
    compiler = tmp_path / "cc.sh"
    compiler.write_text('case "$*" in *-shared*) kill -INT $PPID ;; *) exec cc "$@" ;; esac')
    work = tmp_path / "work"
    work.mkdir()
    done = subprocess.run(
        [sys.executable, "-m", "orbitalc", "compile", model, "--target", "cpu"],
        cwd=work,
        env=os.environ | {"CC": f"sh {compiler}", "ORBITALC_CACHE": str(work / "cache")},
        capture_output=True,
        text=True,
        # A shell starts its background jobs with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert done.returncode == 130 and done.stderr.endswith("orbitalc: interrupted\n")
    assert sorted(path.name for path in work.rglob("*")) == ["cache", "cpu"]


def test_volts_are_noticed_by_a_model_that_expects_microvolts(model):
    microvolts = 20 * signed_trials((3, 16), 8)
    with pytest.warns(UserWarning, match="as in volts.*apply_function"):
        orbitalc.predict(model, microvolts * 1e-6)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        orbitalc.predict(model, microvolts)


def test_volts_pass_if_the_model_scales_them_itself(tmp_path):
    net = Net(3, 16)
    net.dense(net.add("Mul", "x", 1e5), 48, 2)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        predicted = orbitalc.predict(
            net.save(tmp_path / "m.onnx"), 2e-5 * signed_trials((3, 16), 8)
        )
    assert set(predicted.labels) == {"0", "1"}


def test_common_slips_get_their_remedy(model):
    torch = pytest.importorskip("torch")
    with pytest.raises(orbitalc.InputError, match="a folder that `orbitalc compile` wrote"):
        orbitalc.load(model)
    with pytest.raises(orbitalc.InputError, match=r"example_input=torch\.zeros"):
        orbitalc.inspect(torch.nn.ReLU())
    classifier = type("EEGClassifier", (), {"module_": torch.nn.ReLU()})()
    with pytest.raises(orbitalc.InputError, match=r"pass its \.module_"):
        orbitalc.inspect(classifier, torch.zeros(1, 3))


def test_slips_in_a_notebook(model, tmp_path):
    torch = pytest.importorskip("torch")
    artifact = orbitalc.compile(model, target="onnx", output=tmp_path / "out")
    trials = torch.ones(2, 3, 16, requires_grad=True)
    assert orbitalc.load(artifact)(trials).shape == (2, 2)
    slips = {
        "source.onnx": lambda: orbitalc.inspect(artifact),
        "give it to compile": lambda: orbitalc.train(torch.nn.ReLU(), trials),
        "as you did in training": lambda: orbitalc.preprocess(torch.nn.ReLU(), trials),
        "its options are cpu": lambda: orbitalc.compile(model, target="cpu", bits=8),
        "for data are .*unit": lambda: orbitalc.predict(model, trials, units="V"),
    }
    for remedy, slip in slips.items():
        with pytest.raises(orbitalc.InputError, match=remedy):
            slip()


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [("output=1", "use --output"), ("hidden=conv", "use --hidden"), ("progress=0", "Python only")],
)
def test_set_does_not_reach_a_commands_own_options(setting, remedy, capsys):
    assert remedy in command(capsys, "train", "splr-elm", "--data", "sim", "--set", setting).stderr


def test_an_extra_is_installed_by_the_names_of_its_packages():
    command = shlex.split(extras.how_to_install("study").split("`")[1])
    names = {word.partition(">=")[0] for word in command[2:]}
    assert command[:2] == ["pip", "install"]
    assert {"distributed", "torch"} <= names and not {"mne", "numpy", "orbitalc[train]"} & names
    assert ("tomli" in names) == (sys.version_info < (3, 11))


def test_a_checkout_that_was_never_installed_is_told_to_install_itself(monkeypatch):
    def requires(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(extras, "requires", requires)
    assert '`pip install ".[eeg]"` in the orbitalc checkout' in extras.how_to_install("eeg")


def test_a_notebook_gets_a_bar_without_ipywidgets(monkeypatch, capsys):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setenv("TERM", "xterm-color")  # as ipykernel sets it
    with status_bar("Training", True) as advance:
        advance("first", 1, 2)
        advance("second", 2, 2)
    assert "second" in capsys.readouterr().err.split("\r")[-1]
