"""Checks a stored artifact against its reference."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial

from orbitalc.analysis.signals import noise_like, probe_trials
from orbitalc.data import Data, Reading
from orbitalc.equivalence import file_model
from orbitalc.errors import CheckError
from orbitalc.pipelines.artifact import Artifact, Report
from orbitalc.pipelines.model_data import ModelData
from orbitalc.pipelines.source import open_source

_PROBES = 16


def verify_artifact(artifact: Artifact, data: Data | None, reading: Reading) -> Report:
    if changed := artifact.changed_files():
        raise CheckError(
            f"changed or missing since the compile: {', '.join(changed)}; "
            "copy the artifact again, or compile into another folder"
        )
    artifact = Artifact.open(artifact)
    reference = open_source(artifact.reference, None, artifact.report["input_shape"])
    if data is None:
        # Ranges and precisions that came from data hold only at that data's scale.
        scale = artifact.report["verification"].get("scale")
        made_up = partial(noise_like, scale) if scale else probe_trials
        trials, simulated = made_up(reference.graph, _PROBES, seed=1), False
    else:
        loaded = ModelData.load(reference.graph, data, reading)
        trials, simulated = loaded.inputs_of(loaded.rows("test")), loaded.trials.simulated
    runner, tolerance = artifact.runner(), artifact.report["verification"]["tolerance"]
    trials = runner.probes(trials) if data is None else trials
    check = runner.check(file_model(reference.model)(trials), trials, tolerance)
    check.require(str(artifact.path))
    origin = {"real_trials": data is not None, "simulated": simulated}
    return {
        **asdict(check),
        "runtime": runner.runtime,
        **origin,
        "notes": runner.check_more(trials),
    }
