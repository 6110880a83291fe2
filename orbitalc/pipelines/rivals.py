"""Compiles an artifact's float model for other targets, to be measured beside it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from orbitalc.analysis.signals import probe_trials
from orbitalc.errors import OrbitalcError
from orbitalc.graph import Array
from orbitalc.pipelines.artifact import Artifact
from orbitalc.pipelines.source import open_source
from orbitalc.targets import get_target, target_names
from orbitalc.targets.base import Job, Loader, Target
from orbitalc.training.quantizing import in_float

_PROBES = 8


def compile_rivals(artifact: Artifact, scratch: Path) -> tuple[dict[str, Loader], list[str]]:
    """Those that run here, and a note for each that does not."""
    source = open_source(artifact.float_model, None, artifact.report["input_shape"])
    graph = in_float(source.graph)
    trials, loaders, notes = probe_trials(graph, _PROBES), dict[str, Loader](), []
    for name in get_target(artifact.report["target"]).rivals:
        if name not in target_names():
            continue
        target, folder = get_target(name), scratch / name
        if not (availability := target.availability()).can_run:
            notes.append(f"The {name} target does not run here: {availability.note}.")
            continue
        folder.mkdir()
        try:
            details = target.build(graph, folder, Job(source.name, folder, trials, False)).details
            loaders[name] = partial(_one_trial, target, folder, details, trials[:1])
            loaders[name]()()
        except OrbitalcError as error:
            loaders.pop(name, None)
            notes.append(f"The {name} target was left out: {error}.")
    return loaders, notes


def _one_trial(
    target: Target, folder: Path, details: Mapping[str, Any], trial: Array
) -> Callable[[], object]:
    return partial(target.open(folder, details, threads=1).run, trial)
