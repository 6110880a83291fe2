import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from orbitalc.errors import InputError
from orbitalc.export import to_onnx
from orbitalc.training import RECIPES, get_recipe, train_decoder
from orbitalc.training.augmentation import Augmenter
from orbitalc.training.examples import Examples
from orbitalc.training.survey import find_rhythms, is_phase_locked
from tests.support import onnx_runtime

torch = pytest.importorskip("torch")

SFREQ = 64.0
TIME = np.arange(128) / SFREQ


def rhythms(count, seed=0):
    """Noise, with 10 Hz on electrode 0 in class 0 and 20 Hz on electrode 2 in class 1."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    trials = random.standard_normal((count, 3, len(TIME)))
    phases = random.uniform(0, 2 * np.pi, (count, 1))
    waves = np.sin(2 * np.pi * 10 * (1 + labels[:, None]) * TIME + phases)
    trials[np.arange(count), 2 * labels] += waves
    return trials.astype(np.float32), labels


def evoked(count, seed=0):
    """Noise and a bump. Only the bump's sign tells the classes apart."""
    labels = np.arange(count) % 2
    noise = np.random.default_rng(seed).standard_normal((count, 3, len(TIME)))
    bump = np.exp(-(((TIME - 0.8) / 0.1) ** 2))
    return (noise + (2 * labels - 1)[:, None, None] * bump).astype(np.float32), labels


def lasting(name, epochs):
    recipe = RECIPES[name]
    return replace(recipe, training=replace(recipe.training, epochs=epochs))


def share_right(graph, trials, labels):
    return np.mean(onnx_runtime(to_onnx(graph), trials)[0].argmax(1) == labels)


def weights_of(graph):
    return {constant.name: constant.array for constant in graph.constants}


@pytest.mark.parametrize("paradigm", [rhythms, evoked])
@pytest.mark.parametrize("architecture", ["eegnet", "shallow"])
def test_the_default_recipe_learns_both_kinds_of_response(architecture, paradigm):
    trained = train_decoder(architecture, *paradigm(48), None, 2, SFREQ, lasting("default", 40))
    assert share_right(trained.graph, *paradigm(100, seed=1)) >= 0.9
    layers = [node.op.title for node in trained.graph.nodes]
    assert {"BatchNorm", "Dropout"} <= set(layers)
    assert layers.count("Linear") == 1


def test_the_paper_recipe_learns_within_its_max_norms():
    trained = train_decoder("eegnet", *rhythms(64), None, 2, SFREQ, lasting("paper", 200))
    assert share_right(trained.graph, *rhythms(100, seed=1)) >= 0.85
    for layer, limit in (("spatial", 1.0), ("classifier", 0.25)):
        weight = weights_of(trained.graph)[f"{layer}.weight"]
        assert np.linalg.norm(weight.reshape(len(weight), -1), axis=1).max() <= limit + 1e-6


def test_the_paper_recipe_builds_the_published_eegnet():
    trials = np.random.default_rng(0).standard_normal((4, 22, 1125))
    graph = train_decoder("eegnet", trials, np.arange(4), None, 4, 250, lasting("paper", 1)).graph
    assert sum(c.array.size for c in graph.constants if c.role == "weight") == 3700


def test_the_epoch_with_the_lowest_validation_loss_is_kept():
    (trials, labels), seen = rhythms(48), []
    validates = np.arange(48) >= 32
    labels[40:44] = 1 - labels[40:44]  # so that growing confidence is punished
    recipe = lasting("default", 60)
    trained = train_decoder("eegnet", trials, labels, validates, 2, SFREQ, recipe, 0, seen.append)
    losses = [epoch.validation_loss for epoch in seen]
    assert [epoch.number for epoch in seen] == list(range(1, 61))
    assert trained.history.kept == np.argmin(losses) + 1 < 60
    logits = onnx_runtime(to_onnx(trained.graph), trials[validates])[0]
    loss = np.log(np.exp(logits).sum(1)) - logits[np.arange(16), labels[validates]]
    assert loss.mean() == pytest.approx(min(losses), abs=1e-4)


def test_validation_trials_never_reach_the_weights():
    trials, labels = rhythms(24)
    validates, runs = np.arange(24) >= 16, []
    for held_out in (trials[16:], evoked(8)[0] * 3):
        trials[16:] = held_out
        trained = train_decoder(
            "eegnet", trials, labels, validates, 2, SFREQ, lasting("default", 4)
        )
        runs.append([epoch.loss for epoch in trained.history.epochs])
    assert runs[0] == runs[1]


@pytest.mark.parametrize("name", RECIPES)
def test_seeds_repeat_and_leave_the_global_generator_alone(name):
    def train(seed):
        trained = train_decoder("eegnet", *rhythms(12), None, 2, SFREQ, lasting(name, 3), seed)
        return np.concatenate([array.ravel() for array in weights_of(trained.graph).values()])

    first = train(1)
    torch.rand(1)
    state = torch.get_rng_state()
    with torch.no_grad():
        np.testing.assert_array_equal(train(1), first)
    assert not np.array_equal(train(2), first)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("architecture", ["eegnet", "shallow"])
@pytest.mark.parametrize(
    ("shape", "sfreq"),
    [((2, 1, 32), None), ((33, 2, 47), 1000.0), ((6, 40, 33), 2.0), ((4, 2, 3000), 5000.0)],
)
def test_awkward_sizes_and_flat_signals_train(architecture, shape, sfreq):
    trials, labels = np.random.default_rng(0).standard_normal(shape), np.arange(shape[0]) % 2
    trials[0], trials[:, 1:2] = 0, 0
    trained = train_decoder(architecture, trials, labels, None, 2, sfreq, lasting("default", 1))
    assert np.isfinite(onnx_runtime(to_onnx(trained.graph), trials[:2].astype(np.float32))).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architecture": "deep"}, "no architecture 'deep'"),
        ({"recipe": "best"}, "no recipe 'best'"),
        ({"trials": np.ones((8, 3, 31))}, "31 samples are too short"),
        ({"trials": np.ones((8, 3, 98)), "architecture": "shallow", "recipe": "paper"}, "99"),
        ({"trials": np.ones((8, 128))}, "electrodes x samples"),
        ({"trials": np.full((8, 3, 128), np.nan)}, "NaN"),
        ({"n_classes": 3}, "class 2 .* has no trials"),
        ({"validation_mask": np.arange(8) % 2 == 1}, "class 1 .* has no trials"),
        ({"validation_mask": np.ones(8, bool)}, "at least 2 trials"),
        ({"validation_mask": np.arange(8)}, "booleans"),
        ({"labels": np.arange(8)}, "from 0 to 1"),
        ({"labels": np.zeros(5, int)}, "8 trials"),
    ],
)
def test_bad_input_is_named(change, message):
    trials, labels = rhythms(8)
    usual = {"architecture": "eegnet", "trials": trials, "labels": labels, "n_classes": 2}
    with pytest.raises(InputError, match=message):
        train_decoder(**{**usual, "validation_mask": None, **change})


def test_torch_is_needed_only_for_gradient_descent():
    script = """
import sys
sys.modules["torch"] = None
import numpy as np
from orbitalc.errors import MissingToolError
from orbitalc.passes.prune import Budget
from orbitalc.training import prune_and_recover, train_decoder
from orbitalc.training.architectures import published
random = np.random.default_rng(0)
arrays = random.standard_normal((4, 2, 64)), np.arange(4) % 2, None
prune_and_recover(published("eegnet", (2, 64), 2, random).graph, Budget(0.5), *arrays, "none")
try:
    train_decoder("eegnet", *arrays, 2)
except MissingToolError as error:
    print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "for the train extra" in run.stdout


def test_validation_is_a_seeded_stratified_fifth():
    labels, paper = np.arange(288) % 4, get_recipe("paper")
    mask = paper.validation_mask(labels, 0)
    assert sorted(np.bincount(labels[mask])) == [14, 14, 15, 15]
    np.testing.assert_array_equal(mask, paper.validation_mask(labels, 0))
    assert (mask != paper.validation_mask(labels, 1)).any()
    assert not paper.validation_mask(labels[:32], 0).any()
    rare = np.repeat([0, 1, 2], [180, 19, 1])
    assert np.bincount(rare[paper.validation_mask(rare, 0)]).tolist() == [36, 4]


def test_the_band_fits_the_sampling_rate():
    paper = get_recipe("paper")
    assert paper.band(250) == (4, 38)
    assert paper.band(64)[1] < 32
    assert paper.band(None) is paper.band(10) is None


def test_the_survey_finds_planted_rhythms():
    random = np.random.default_rng(0)
    found = find_rhythms(Examples(*rhythms(40)), 64, 2, random)
    peaks = np.abs(np.fft.rfft(found.kernels)).argmax(1)
    electrodes = np.abs(found.mixings[:, 0]).argmax(1)
    assert electrodes[peaks.argsort()].tolist() == [0, 2]
    np.testing.assert_allclose(np.sort(peaks), [10, 20], atol=1)
    assert not is_phase_locked(Examples(*rhythms(40)), random)
    assert is_phase_locked(Examples(*evoked(40)), random)


def test_the_survey_serves_every_class_before_it_serves_one_twice():
    random, labels = np.random.default_rng(0), np.arange(60) % 3
    trials = random.standard_normal((60, 3, len(TIME)))
    for label, frequency, size in [(1, 6, 3), (1, 12, 3), (1, 18, 3), (2, 25, 1)]:
        phases = random.uniform(0, 2 * np.pi, (20, 1))
        trials[labels == label, label] += size * np.sin(2 * np.pi * frequency * TIME + phases)
    found = find_rhythms(Examples(trials, labels), 64, 2, random)
    assert np.abs(np.fft.rfft(found.kernels)).argmax(1)[1] == 25


def test_the_survey_passes_over_a_band_that_sensor_noise_would_drown():
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    spectra = np.fft.rfft(random.standard_normal((60, 32, len(TIME))))
    spectra[labels == 1, 0, 10:22] *= 2
    spectra[..., 36:] *= 0.06
    spectra[labels == 1, 0, 44:56] *= 4
    found = find_rhythms(Examples(np.fft.irfft(spectra), labels), 64, 1, random)
    assert 5 <= np.abs(np.fft.rfft(found.kernels[0])).argmax() <= 11


def test_augmentation_adds_more_sensor_noise_to_more_electrodes():
    for electrodes in (4, 64):
        trials = np.tile(np.float32(7 * np.sin(2 * np.pi * 8 * TIME)), (20, electrodes, 1))
        augment = Augmenter(Examples(trials, np.arange(20) % 2), True, np.random.default_rng(0))
        floor = np.square(np.abs(np.fft.rfft(augment(np.arange(20)), norm="ortho")))[..., 20:]
        assert floor.mean() / trials.var() == pytest.approx(0.0015 * electrodes, rel=0.15)


@pytest.mark.parametrize("phase_locked", [True, False])
def test_augmentation_keeps_class_layout_and_offset(phase_locked):
    labels = np.arange(40) % 2
    trials = np.full((40, 60, 2, 1), 1000, np.float32)  # time comes first here
    trials[labels == 0, 10] += 50
    trials[labels == 1, 40] += 50
    augment = Augmenter(Examples(trials, labels), phase_locked, np.random.default_rng(0))
    changes = augment(np.arange(40))[:, :, 0, 0] - 1000
    moved = np.abs(changes).argmax(1) - np.where(labels, 40, 10)
    assert np.abs(moved).max() == (0 if phase_locked else 3)
    assert (changes.max(1) > 10).all() == phase_locked
    assert np.abs(np.median(changes, axis=1)).max() < 5


def test_adam_takes_the_very_steps_of_torch_optim():
    from orbitalc.training.adam import Adam

    ours, theirs = ([torch.ones(40, requires_grad=True) for _ in range(2)] for _ in range(2))
    adam, reference = Adam(ours, 1e-6), torch.optim.Adam(theirs, 0.1, eps=1e-6, fused=True)
    for step in range(5):
        reference.zero_grad()
        for parameters in (ours, theirs):  # the second has a gradient only now and then
            sum((x * torch.arange(40)).sin().sum() for x in parameters[: 1 + step % 2]).backward()
        adam.step(0.1)
        reference.step()
    assert all(map(torch.equal, ours, theirs))
