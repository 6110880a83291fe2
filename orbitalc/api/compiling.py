"""Functions that make, load and examine artifacts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from orbitalc.analysis.signals import probe_trials
from orbitalc.api.arguments import PathLike, pop_reading, reading_of
from orbitalc.data import Data
from orbitalc.devices import using
from orbitalc.errors import InputError, MissingToolError
from orbitalc.passes.prune import Budget
from orbitalc.pipelines.artifact import Artifact, Report, seal, staged
from orbitalc.pipelines.class_order import training_labels
from orbitalc.pipelines.compilation import compile_into
from orbitalc.pipelines.decoder_training import Learning
from orbitalc.pipelines.inspection import describe
from orbitalc.pipelines.model_data import ModelData
from orbitalc.pipelines.pruning import PruningPlan
from orbitalc.pipelines.quantization import QuantizationPlan
from orbitalc.pipelines.source import check_import, open_source
from orbitalc.pipelines.timing import time_artifact
from orbitalc.pipelines.verification import verify_artifact
from orbitalc.report.page import write_page
from orbitalc.report.progress import epoch_bar
from orbitalc.robustness.attacks import DEFAULT_EPS, checked_eps
from orbitalc.targets import get_target, target_names
from orbitalc.targets.base import Availability, Job, Runner
from orbitalc.waiting import quiet_without_progress

_PROBES = 16


@quiet_without_progress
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
    qat: bool | str = False,
    eps: float = DEFAULT_EPS,
    recipe: str = "default",
    seed: int = 0,
    epochs: int | None = None,
    device: str = "cpu",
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
        `clean` fine-tunes the pruned model, `trades` does so against attacks, and `none` does not.
        `auto` chooses if there are labels.
    qat : bool or str
        For an INT8 target, trains the quantized model with the `clean` or the `trades` loss. True
        takes `trades` if that recovered the model. By default, it is only calibrated.
    eps : float
        The size of those attacks, as in `evaluate`.
    recipe, seed, epochs, device, progress
        As in `train`, for the recovery and QAT.
    output : path
        The artifact's folder. The default is `build/MODEL-TARGET`.
    input_shape : sequence of int
        The shape of one trial, for a file that leaves it open.
    **options
        The target's own, such as `cpu="cortex-m"`, and the data options of `train`.
    """
    reading = reading_of(data, pop_reading(options))
    options = {name: value for name, value in options.items() if value is not None}
    budget, known = Budget(prune, widths or {}, round_to), get_target(target).options
    if unknown := sorted(options.keys() - known):
        advice = f"its options are {', '.join(known)}" if known else "leave it out"
        raise InputError(f"target {target} has no option {unknown[0]!r}; {advice}")
    source = open_source(model, example_input, input_shape)
    loaded = None if data is None else ModelData.load(source.graph, data, reading)
    trials = loaded.training_inputs() if loaded else probe_trials(source.graph, _PROBES)
    destination = Path("build", f"{source.name}-{target}") if output is None else Path(output)
    labels = partial(training_labels, source.graph, loaded) if loaded else None
    job = Job(source.name, destination, trials, data is not None, options, labels=labels)
    with (
        using(device),
        staged(destination, source.path) as folder,
        epoch_bar("Fine-tuning", progress) as bar,
    ):
        plan = PruningPlan(
            budget,
            recover,
            Learning.choose(recipe, seed, epochs, bar),
            loaded,
            eps=checked_eps(eps),
        )
        method = qat if isinstance(qat, str) else "auto" if qat else "none"
        int8 = QuantizationPlan(method, plan.learning, loaded, plan.eps)
        report = compile_into(folder, source, target, plan, job, int8)
        write_page(folder, report)
        report = seal(folder, report)
    return Artifact(destination, report)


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
    return verify_artifact(Artifact.read(artifact), data, reading_of(data, options))


def bench(artifact: PathLike, batch: int = 256, seconds: float | None = None) -> Report:
    """Latency on one thread beside ONNX Runtime on the source, and throughput on all cores.

    That takes 2 `seconds` by default. On a Jetson: each engine's latency, throughput, power and
    energy beside the `cpu` and `cuda` targets, in five runs of 60 `seconds` each.
    For an FPGA: cycles and sizes, simulated or estimated, and what the vendor's tools reported.
    """
    return time_artifact(Artifact.open(artifact), batch, seconds)


def list_targets() -> list[Report]:
    """Each target, and whether this machine can build and run it."""
    return [{"name": name, **_describe_target(name)} for name in target_names()]


def _describe_target(name: str) -> Report:
    try:
        target = get_target(name)
    except MissingToolError as error:
        return {"summary": "", **asdict(Availability(False, False, str(error)))}
    return {"summary": target.summary, **asdict(target.availability())}


def to_torch(
    model: Any, example_input: Any = None, *, input_shape: Sequence[int] | None = None
) -> Any:
    """The model as a trainable `torch.fx.GraphModule`, in eval mode."""
    from orbitalc.frontend.torch_view import to_module

    source = open_source(model, example_input, input_shape)
    check_import(source)
    return to_module(source.graph)
