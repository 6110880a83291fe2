"""Prints results to a terminal."""

from __future__ import annotations

import sys

import rich.box
import rich.table
from rich.console import Console

from orbitalc.pipelines.artifact import Artifact, Report
from orbitalc.pipelines.decoder_training import TrainedModel
from orbitalc.pipelines.prediction import Predictions
from orbitalc.report import evaluation, hardware, summary
from orbitalc.report.csv_table import write_predictions
from orbitalc.report.summary import Table
from orbitalc.targets.jetson.board.summary import lines as contest_lines
from orbitalc.text import printable


def show(*items: str | Table) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 240  # a pipe has no width, and names should reach it whole
    for item in items:
        if isinstance(item, str):
            console.print(printable(item), soft_wrap=True)
        elif item.rows:
            table = rich.table.Table(box=rich.box.SIMPLE_HEAD)
            for heading in item.headings:
                side: rich.console.JustifyMethod = "right" if heading in item.numeric else "left"
                table.add_column(heading, justify=side, overflow="fold")
            for row in item.rows:
                table.add_row(*map(printable, row))
            console.print(table)


def _shape(sizes: list[int]) -> str:
    return " x ".join(map(str, sizes)) or "1"


def show_compile(artifact: Artifact) -> None:
    report = artifact.report
    show(
        f"Compiled {report['model']} for {report['target']} into {artifact.path}",
        summary.savings(report),
        summary.pruned_groups(report),
        *summary.accuracy(report),
        *summary.quantization(report),
        summary.candidates(report),
        summary.verification(report["verification"]),
        *report["notes"],
    )


def show_training(model: TrainedModel) -> None:
    report = model.report
    rows = [
        [name, str(split["trials"]), f"{split['accuracy']:.1%}", f"{split['chance']:.1%}"]
        for name, split in report["splits"].items()
        if split
    ]
    show(
        f"Trained {report['architecture']} on {report['data']['source']} into {model.path}",
        f"{report['parameters']:,} parameters, {report['epochs']} epochs of the "
        f"{report['recipe']} recipe, seed {report['seed']}.",
        _training_input(report),
        f"Classes: {', '.join(report['classes'])}.",
        Table(["split", "trials", "accuracy", "chance"], rows),
        *report["notes"],
    )


def _training_input(report: Report) -> str:
    if "hidden_units" in report:
        layer = f"a {report['settings']['hidden']} layer of {report['hidden_units']:,} binary units"
        return f"Input: frames of {_shape(report['input_shape'])}, into {layer}."
    electrodes, samples = report["input_shape"]
    rate = f" at {report['sfreq']:g} Hz" if report["sfreq"] else ""
    return f"Input: {electrodes} electrodes x {samples} samples{rate}, {_band(*report['band'])}."


def _band(low: float | None, high: float | None) -> str:
    if low and high:
        return f"{low:g} to {high:g} Hz"
    return f"above {low:g} Hz" if low else f"below {high:g} Hz" if high else "unfiltered"


def show_predictions(predictions: Predictions) -> None:
    write_predictions(predictions, sys.stdout)
    for note in predictions.notes:
        print(printable(note), file=sys.stderr)


def show_model(model: Report) -> None:
    layers = [
        [layer["name"], layer["operator"], _shape(layer["shape"])]
        + [f"{layer[key]:,}" if layer[key] else "" for key in ("parameters", "macs")]
        for layer in model["layers"]
    ]
    groups = [
        [
            group["name"],
            str(group["width"]),
            ", ".join(str(layer["filters"]) for layer in group["layers"]),
            ("partly: " if group["prunable"] else "no: ") + reason
            if (reason := group["reason"])
            else "yes",
        ]
        for group in model["groups"]
    ]
    show(
        f"{model['model']}: trials of {_shape(model['input_shape'])}, "
        f"{model['parameters']:,} parameters, {model['macs']:,} multiply-adds",
        Table(["layer", "operator", "output", "parameters", "multiply-adds"], layers),
        Table(["group", "width", "filters in its layers", "prunable"], groups),
        *model["notes"],
    )


def show_evaluation(report: Report) -> None:
    show(*evaluation.lines(report))


def show_verification(check: Report) -> None:
    show(summary.verification(check), *check["notes"])


def show_timing(timing: Report) -> None:
    if "cycles" in timing:
        show(*hardware.lines(timing))
        return
    if "contenders" in timing:
        show(*contest_lines(timing), *timing["notes"])
        return
    versus = "ONNX Runtime cannot run one trial of the source, so there is no speed-up to show."
    if timing["speedup"]:
        versus = (
            f"Speed-up: {timing['speedup']:.1f}x over ONNX Runtime on the source model "
            f"({timing['source_latency_us']:,.1f} us)."
        )
    show(
        f"Latency: {timing['latency_us']:,.1f} us for one trial on one thread with "
        f"{timing['runtime']} (median; 99th percentile {timing['latency_p99_us']:,.1f} us).",
        versus,
        f"Throughput: {timing['trials_per_second']:,.0f} trials/s in batches of {timing['batch']} "
        "on all cores.",
    )


def show_targets(targets: list[Report]) -> None:
    rows = [
        [target["name"], target["summary"]]
        + ["yes" if target[key] else "no" for key in ("can_build", "can_run")]
        + [target["note"]]
        for target in targets
    ]
    show(Table(["target", "emits", "builds here", "runs here", ""], rows))
