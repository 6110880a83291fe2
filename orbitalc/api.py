"""The Python functions. Each command is a thin layer over the one of the same name."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orbitalc.analysis.signals import probe_trials
from orbitalc.data import Data, Reading, load_trials
from orbitalc.data.reading import READING_OPTIONS
from orbitalc.errors import InputError
from orbitalc.graph import Array
from orbitalc.passes.prune import Budget
from orbitalc.pipelines.artifact import Artifact, Report, seal, staged
from orbitalc.pipelines.compilation import compile_into
from orbitalc.pipelines.decoder_training import (
    Learning,
    TrainedModel,
    check_destination,
    train_into,
    with_holdout,
)
from orbitalc.pipelines.inspection import describe
from orbitalc.pipelines.model_data import ModelData
from orbitalc.pipelines.prediction import Decoder, Predictions, predict_trials
from orbitalc.pipelines.pruning import PruningPlan
from orbitalc.pipelines.source import check_import, open_source
from orbitalc.pipelines.timing import time_artifact
from orbitalc.pipelines.verification import verify_artifact
from orbitalc.report.page import write_page
from orbitalc.report.progress import epoch_bar
from orbitalc.targets import get_target, target_names
from orbitalc.targets.base import Job, Runner

PathLike = str | os.PathLike[str]
_PROBES = 16


def compile(
    model: Any,
    example_input: Any = None,
    *,
    target: str,
    prune: float = 0.0,
    widths: Mapping[str, int] | None = None,
    round_to: int = 1,
    data: Data | None = None,
    recover: str = "auto",
    recipe: str = "default",
    seed: int = 0,
    epochs: int | None = None,
    progress: bool = True,
    output: PathLike | None = None,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Artifact:
    """Prunes, rewrites and emits a model, and checks the result.

    Parameters
    ----------
    model : path or torch.nn.Module
        An ONNX file, a `.pt2` file, or a module.
    example_input : array or tensor
        A batch in the shape that a module takes.
    target : str
        One of `list_targets()`.
    prune : float
        The share of each group's filters to remove, from 0 to below 1.
    widths : mapping
        The number of filters to keep in the groups it names. `inspect` lists the groups.
    round_to : int
        Rounds the widths of the other groups to a multiple of this.
    data
        Anything that `train` takes. Its training split ranks filters, recovers and sets ranges.
        Its test split only measures accuracy.
    recover : str
        `clean` fine-tunes the pruned model and `none` does not. `auto` chooses if there are labels.
    recipe, seed, epochs, progress
        As in `train`, for the recovery.
    output : path
        The artifact's folder. The default is `build/MODEL-TARGET`.
    input_shape : sequence of int
        The shape of one trial, for a file that leaves it open.
    **options
        The target's own, such as `cpu="cortex-m"`, and the data options of `train`.
    """
    reading = _reading(data, {name: options.pop(name) for name in READING_OPTIONS & set(options)})
    budget, known = Budget(prune, widths or {}, round_to), get_target(target).options
    if unknown := sorted(options.keys() - known):
        raise InputError(f"target {target} has no option {unknown[0]!r}")
    source = open_source(model, example_input, input_shape)
    loaded = None if data is None else ModelData.load(source.graph, data, reading)
    trials = loaded.training_inputs() if loaded else probe_trials(source.graph, _PROBES)
    destination = Path("build", f"{source.name}-{target}") if output is None else Path(output)
    job = Job(source.name, destination, trials, data is not None, options)
    with staged(destination, source.path) as folder, epoch_bar("Recovering", progress) as bar:
        plan = PruningPlan(budget, recover, Learning.choose(recipe, seed, epochs, bar), loaded)
        report = compile_into(folder, source, target, plan, job)
        write_page(folder, report)
        report = seal(folder, report)
    return Artifact(destination, report)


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
    progress: bool = True,
    **options: Any,
) -> TrainedModel:
    """Trains a decoder, and writes it with its preprocessing and its split as one ONNX file.

    Parameters
    ----------
    architecture : str
        `eegnet` or `shallow`.
    data
        The path of a `.npz` file or a recording, `sim[:N]`, `moabb:SET:N`, `(X, y)`, a mapping
        with the keys of a `.npz` file, or MNE's Epochs or Raw. A list of paths or of MNE's objects
        holds one session each. The last session is the test split.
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
    progress : bool
        Whether to show a bar on stderr.
    **options
        The data options `unit`, `sfreq`, `classes`, `electrodes`, `events`, `tmin` and `tmax`.
    """
    path = Path("build", f"{architecture}.onnx") if output is None else Path(output)
    with epoch_bar("Training", progress) as bar:
        learning = Learning.choose(recipe, seed, epochs, bar)
        trials = with_holdout(load_trials(data, Reading.parse(options)), holdout)
        check_destination(path)
        return TrainedModel(path, train_into(path, architecture, trials, band, learning))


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
    loaded = ModelData.load(Decoder.open(model, None, None).graph, data, Reading.parse(options))
    return loaded.inputs[loaded.rows(split)]


def _reading(data: Data | None, options: Mapping[str, Any]) -> Reading:
    reading = Reading.parse(options)
    if reading and data is None:
        given = next(name for name in sorted(options) if getattr(reading, name) not in (None, ()))
        raise InputError(f"--{given} describes the data, but there is no --data")
    return reading


def load(artifact: PathLike, threads: int | None = None) -> Runner:
    """A function from a batch of trials to the outputs. By default, batches use all cores."""
    return Artifact.open(artifact).runner(threads)


def inspect(
    model: Any, example_input: Any = None, *, input_shape: Sequence[int] | None = None
) -> Report:
    """The model's layers, parameters, multiply-adds and prunable groups."""
    return describe(open_source(model, example_input, input_shape))


def verify(artifact: PathLike, data: Data | None = None, **options: Any) -> Report:
    """Compares an artifact with its reference. Raises CheckError if they differ."""
    return verify_artifact(Artifact.open(artifact), data, _reading(data, options))


def bench(artifact: PathLike, batch: int = 256, seconds: float = 2.0) -> Report:
    """Latency on one thread beside ONNX Runtime on the source, and throughput on all cores."""
    return time_artifact(Artifact.open(artifact), batch, seconds)


def list_targets() -> list[Report]:
    """Each target, and whether this machine can build and run it."""
    targets = {name: get_target(name) for name in target_names()}
    return [
        {"name": name, "summary": target.summary, **asdict(target.availability())}
        for name, target in targets.items()
    ]


def to_torch(
    model: Any, example_input: Any = None, *, input_shape: Sequence[int] | None = None
) -> Any:
    """The model as a trainable `torch.fx.GraphModule`, in eval mode."""
    from orbitalc.frontend.torch_view import to_module

    source = open_source(model, example_input, input_shape)
    check_import(source)
    return to_module(source.graph)
