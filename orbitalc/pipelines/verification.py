"""Checks a stored artifact against its reference."""

from __future__ import annotations

from dataclasses import asdict

from orbitalc.analysis.signals import probe_trials
from orbitalc.data import Data, as_batch, load_trials
from orbitalc.equivalence import compare, file_model
from orbitalc.errors import CheckError
from orbitalc.pipelines.artifact import Artifact, Report
from orbitalc.pipelines.source import open_source

_PROBES = 16


def verify_artifact(artifact: Artifact, data: Data | None) -> Report:
    if changed := artifact.changed_files():
        raise CheckError(f"changed or missing since the compile: {', '.join(changed)}")
    reference = open_source(artifact.reference, None, artifact.report["input_shape"])
    if data is None:
        trials = probe_trials(reference.graph, _PROBES, seed=1)
    else:
        trials = as_batch(load_trials(data).test_or_all.signals, reference.graph.input.shape)
    runner, tolerance = artifact.runner(), artifact.report["verification"]["tolerance"]
    check = compare(file_model(reference.model)(trials), runner.run, trials, tolerance)
    check.require(str(artifact.path))
    return {**asdict(check), "runtime": runner.runtime, "real_trials": data is not None}
