"""Emits a decoder as a frozen hls4ml front end and an SPLR head, in one block design."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from orbitalc.data import Provenance
from orbitalc.errors import InputError
from orbitalc.export import to_onnx
from orbitalc.graph import Graph
from orbitalc.splr.storage import HEAD_KEY
from orbitalc.targets.base import MODEL_FILE, Emitted, Job
from orbitalc.targets.zcu104.adaptive import AdaptiveDecoder, require_classifier
from orbitalc.targets.zcu104.adaptive_runner import AdaptiveRunner, adaptive_layout
from orbitalc.targets.zcu104.board_files import write_core
from orbitalc.targets.zcu104.design import Design
from orbitalc.targets.zcu104.hls.calibration import Calibrated
from orbitalc.targets.zcu104.hls.circuit import Head
from orbitalc.targets.zcu104.hls.options import Options
from orbitalc.targets.zcu104.hls.plan import USUAL_BITS
from orbitalc.targets.zcu104.hls.project import require_hls4ml
from orbitalc.targets.zcu104.hls.steps import calibrated, emit_network, planned
from orbitalc.targets.zcu104.hls.target import stored_decoder

# Beside the front end's thousands, these hardly count, and they make a small read-out.
_HEAD_CYCLES = 160


def build_adaptive(graph: Graph, folder: Path, job: Job) -> Emitted:
    """A model that a loaded artifact saved keeps its formats, and what it has learned."""
    options, provenance = Options.of(job), Provenance.from_metadata(graph.metadata)
    if HEAD_KEY not in graph.metadata:
        model, chosen, provenance, notes = _fitted(graph, job, options, provenance)
    elif fixed := {"bits", "agreement", "input_range"} & job.options.keys():
        raise InputError(f"this model's head has learned on its formats; leave out {min(fixed)}")
    else:
        require_hls4ml()
        model, chosen = AdaptiveDecoder.stored_in(graph), None
        notes = ["The front end's formats and the head's weights are those that the model holds."]
    elm = model.elm
    design = replace(Design.choose(elm, _HEAD_CYCLES + elm.classes), has_front_end=True)
    head = Head(design.resources, design.cycles)
    emitted = emit_network(model.front_end, chosen, folder, job, options, head)
    onnx.save(to_onnx(model.graph(provenance)), folder / MODEL_FILE)
    write_core(folder, design, adaptive_layout(model, design, provenance), options.clock_mhz)
    details = {**emitted.details, "width": design.width, "lanes": design.lanes}
    return replace(emitted, details=details, notes=[*notes, *emitted.notes])


def open_adaptive(folder: Path, details: Mapping[str, Any]) -> AdaptiveRunner:
    circuit, graph = stored_decoder(folder, details)
    model = AdaptiveDecoder.stored_in(graph)
    design = Design.restore(model.elm, details, has_front_end=True)
    return AdaptiveRunner(model, circuit, design)


def _fitted(
    graph: Graph, job: Job, options: Options, provenance: Provenance
) -> tuple[AdaptiveDecoder, Calibrated, Provenance, list[str]]:
    if job.labels is None:
        raise InputError(
            "a decoder gets an SPLR head that is trained on labelled trials; give --data, or make "
            "a whole SPLR-ELM with `orbitalc train splr-elm`"
        )
    plan, notes = planned(graph, job)
    require_classifier(plan)
    require_hls4ml()
    # Drift takes trials beyond the calibration's ranges, and fewer bits keep less to spare.
    labels, chosen = job.labels(), calibrated(plan, job, options, USUAL_BITS)
    model, refitted = AdaptiveDecoder.fit(plan, chosen.network, job.trials, labels.numbers)
    if not provenance.classes:
        provenance = replace(provenance, classes=labels.classes, class_names=labels.names)
    levels, _ = model.front_end(job.trials)
    accuracy = np.mean(model.elm.scores(levels).argmax(1) == labels.numbers)
    start = "the decoder's classifier"
    if refitted:
        start = "a new linear classifier, because the decoder's own does not suit these labels"
    note = (
        f"An SPLR head of {model.elm.layer.units} units takes the classifier's place, and goes on "
        f"learning. It starts from {start}, and gets {accuracy:.1%} of its {len(levels)} training "
        "trials right."
    )
    return model, chosen, provenance.learning(job.trials), [*notes, note]
