"""Compiles a model only to measure it, such as an artifact's for the targets that rival its own."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from orbitalc.analysis.signals import probe_trials
from orbitalc.errors import OrbitalcError
from orbitalc.graph import Graph
from orbitalc.pipelines.artifact import Artifact
from orbitalc.pipelines.source import open_source
from orbitalc.targets import get_target, target_names
from orbitalc.targets.base import Job, Loader, Target
from orbitalc.training.quantizing import in_float

_PROBES = 8


def compiled_loader(graph: Graph, target: Target, folder: Path) -> Loader:
    """The graph has been rewritten. The loader needs the new folder for as long as it is used."""
    folder.mkdir()
    job = Job("candidate", folder, probe_trials(graph, _PROBES), has_data=False)
    details = target.build(graph, folder, job).details
    return lambda: partial(target.open(folder, details, threads=1).run, job.trials[:1])


def compile_rivals(artifact: Artifact, scratch: Path) -> tuple[dict[str, Loader], list[str]]:
    """Those that run here, and a note for each that does not."""
    source = open_source(artifact.float_model, None, artifact.report["input_shape"])
    graph, loaders, notes = in_float(source.graph), {}, []
    for name in filter(target_names().__contains__, get_target(artifact.report["target"]).rivals):
        if not (availability := get_target(name).availability()).can_run:
            notes.append(f"The {name} target does not run here: {availability.note}.")
            continue
        try:
            load = compiled_loader(graph, get_target(name), scratch / name)
            load()()  # a failure must come before the long runs
            loaders[name] = load
        except OrbitalcError as error:
            notes.append(f"The {name} target was left out: {error}.")
    return loaders, notes
