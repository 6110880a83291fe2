"""Functions that train a decoder and apply it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orbitalc.api.arguments import PathLike, pop_reading
from orbitalc.data import Data, Reading, Trials, load_trials
from orbitalc.devices import CPU, using
from orbitalc.errors import InputError
from orbitalc.export import check_destination
from orbitalc.graph import Array
from orbitalc.pipelines.decoder_training import (
    Learning,
    TrainedModel,
    train_into,
    with_holdout,
)
from orbitalc.pipelines.elm_training import ELM_ARCHITECTURE, train_elm_into
from orbitalc.pipelines.model_data import ModelData
from orbitalc.pipelines.prediction import Decoder, Predictions, predict_trials
from orbitalc.report.progress import epoch_bar, status_bar
from orbitalc.robustness.attacks import checked_seed
from orbitalc.splr.settings import LAYER_SETTINGS, Settings
from orbitalc.training import ARCHITECTURES
from orbitalc.waiting import quiet_without_progress


@quiet_without_progress
def train(
    architecture: str,
    data: Data,
    *,
    output: PathLike | None = None,
    recipe: str = "default",
    seed: int = 0,
    epochs: int | None = None,
    band: Sequence[float] | None = None,
    holdout: float = 0.0,
    device: str = "cpu",
    progress: bool = True,
    **options: Any,
) -> TrainedModel:
    """Trains a decoder, and writes it with its preprocessing and its split as one ONNX file.

    Parameters
    ----------
    architecture : str
        `eegnet`, `shallow` or `splr-elm`.
    data
        The path of a `.npz` file or a recording, `sim[:N[:D]]`, `moabb:SET:N`, `(X, y)`, a
        mapping with the keys of a `.npz` file, or MNE's Epochs or Raw. A list of paths or of MNE's
        objects holds one session each. The last session is the test split.
    output : path
        The default is `build/ARCHITECTURE.onnx`.
    recipe : str
        `default`, or `paper` for plain training.
    seed : int
        The same data and seed give the same model.
    epochs : int
        Replaces the recipe's length.
    band : pair of float
        Replaces the recipe's band-pass, in Hz. `()` adds no filter.
    holdout : float
        For data with one session, the share at its end to keep for testing.
    device : str
        `cpu`, or a GPU as PyTorch names it, such as `cuda`.
    progress : bool
        Whether to show a bar on stderr.
    **options
        The data options `unit`, `sfreq`, `classes`, `electrodes`, `events`, `tmin` and `tmax`.
        For `splr-elm`, also the settings of `SPLRClassifier`, such as `hidden="conv"`.
    """
    if not isinstance(architecture, str):
        raise InputError(
            "train takes a name, such as 'eegnet'; train a module of your own in PyTorch, and "
            "give it to compile"
        )
    path = Path("build", f"{architecture}.onnx") if output is None else Path(output)
    if architecture not in (choices := (*ARCHITECTURES, ELM_ARCHITECTURE)):
        known = ", ".join(choices)
        raise InputError(f"there is no architecture {architecture!r}; choose from {known}")

    def read(options: dict[str, Any]) -> Trials:
        trials = with_holdout(load_trials(data, Reading.parse(options)), holdout)
        check_destination(path)
        return trials

    if architecture != ELM_ARCHITECTURE:
        with using(device), epoch_bar("Training", progress) as bar:
            learning = Learning.choose(recipe, seed, epochs, bar)
            return TrainedModel(path, train_into(path, architecture, read(options), band, learning))
    if device != CPU:
        raise InputError(f"{ELM_ARCHITECTURE} learns on the CPU; leave out the device")
    if band:
        raise InputError(f"{ELM_ARCHITECTURE} takes frames as they are; leave out the band")
    reading = pop_reading(options)
    settings = Settings.of(recipe, epochs=epochs, **options)
    for hidden, names in LAYER_SETTINGS.items():
        if hidden != settings.hidden and (idle := sorted(options.keys() & names)):
            raise InputError(f"{idle[0]} has no effect without --hidden {hidden}")
    with status_bar("Training", progress) as advance:
        report = train_elm_into(path, read(reading), settings, checked_seed(seed), advance)
    return TrainedModel(path, {"recipe": recipe, **report})


def predict(
    model: Any,
    data: Data,
    *,
    split: str = "test",
    example_input: Any = None,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Predictions:
    """The class and the scores of each trial, from a model or an artifact.

    `split` is `test`, `train` or `all`; data without a split is predicted whole. `data` and the
    options are as in `train`, and the model's own preprocessing is applied.
    """
    decoder = Decoder.open(model, example_input, input_shape)
    return predict_trials(decoder, data, Reading.parse(options), split)


def preprocess(model: PathLike, data: Data, *, split: str = "test", **options: Any) -> Array:
    """The trials that `predict` would run, as the input of `load(artifact)`."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            "preprocess takes an ONNX file or an artifact; a module records no preprocessing, so "
            "prepare its trials as you did in training"
        )
    loaded = ModelData.load(Decoder.open(model, None, None).graph, data, Reading.parse(options))
    inputs = loaded.inputs_of(loaded.rows(split))
    # Without preprocessing, these may be the caller's own array.
    return inputs if loaded.provenance.preprocessing else inputs.copy()
