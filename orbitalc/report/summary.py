"""The rows and sentences that the terminal and the page share."""

from __future__ import annotations

from dataclasses import dataclass

from orbitalc.pipelines.artifact import Report

_NUMERIC = frozenset(
    {"parameters", "multiply-adds", "change", "width", "kept", "trials", "accuracy", "chance"}
)


@dataclass(frozen=True)
class Table:
    """Columns whose headings are in `numeric` align right."""

    headings: list[str]
    rows: list[list[str]]
    numeric: frozenset[str] = _NUMERIC


def savings(report: Report) -> Table:
    """Each stage against the one before, so that pruning and rewriting get separate credit."""
    titles = {"source": "source", "pruned": "after pruning", "rewritten": "after rewriting"}
    rows, before = [], None
    for stage, cost in report["stages"].items():
        row = [titles[stage]]
        for key in ("parameters", "macs"):
            change = f"{cost[key] / before[key] - 1:+.2%}" if before and before[key] else ""
            row += [f"{cost[key]:,}", change]
        rows.append(row)
        before = cost
    return Table(["", "parameters", "change", "multiply-adds", "change"], rows)


def pruned_groups(report: Report) -> Table:
    rows = [
        [
            group["name"],
            str(group["width"]),
            str(len(group["kept"])),
            ", ".join(f"{layer['filters']} to {len(layer['kept'])}" for layer in group["layers"]),
        ]
        for group in (report["pruning"] or {"groups": []})["groups"]
        if len(group["kept"]) < group["width"]
    ]
    return Table(["group", "width", "kept", "filters in its layers"], rows)


def accuracy(report: Report) -> list[str]:
    """What pruning cost and recovery won back, if there were labels to measure it with."""
    if not (measured := report.get("accuracy")):
        return []
    recovery = report["pruning"]["recovery"]
    outcome = "The pruned model was not recovered."
    if report["pruning"]["recovered"]:
        outcome = (
            f"Recovery: {recovery['method']}, with the {recovery['recipe']} recipe and seed "
            f"{recovery['seed']}."
        )
    lines = [
        f"Accuracy on {measured['trials']} {measured['split']} trials of "
        f"{report['data']['source']}: {_by_stage(report, measured)} "
        f"(chance {measured['chance']:.1%})."
    ]
    if robust := measured.get("robust"):
        lines.append(
            f"Robust accuracy at eps {robust['eps']:g}: {_by_stage(report, robust)}. That is under "
            f"one quick attack, {robust['attack']}; `orbitalc evaluate` runs them all."
        )
    lines.append(f"{outcome} {recovery['reason']}")
    if measured["split"] != "test":
        lines.append("The data holds no test trials for this model, so these figures run high.")
    return lines


def _by_stage(report: Report, figures: Report) -> str:
    titles = {"source": "before pruning", "pruned": "after pruning", "recovered": "after recovery"}
    if not pruned_groups(report).rows and report["pruning"]["recovered"]:
        titles = {"source": "before recovery", "recovered": "after recovery"}
    return ", ".join(
        f"{figures[key]:.1%} {titles[key]}" for key in titles if figures[key] is not None
    )


def quantization(report: Report) -> list[str]:
    """How the model was quantized, and what the exported file kept of its answers."""
    if not (done := report.get("quantization")):
        return []
    how = "Calibrated" if done["calibrated"] else "Already quantized"
    if qat := done["qat"]:
        how += f", then trained for {qat['epochs']} epochs with the {qat['method']} loss"
        how += "" if qat["kept_epoch"] else ", which improved nothing and was undone"
    lines = [f"{how}. In INT8: {', '.join(done['layers']) or 'no layer'}."]
    if fidelity := done["fidelity"]:
        lines.append(
            f"On {fidelity['trials']} {fidelity['split']} trials, the exported file gives the "
            f"quantized model's class on {fidelity['agreement_with_quantized']:.1%} and the float "
            f"model's on {fidelity['agreement_with_float']:.1%}."
        )
    if fidelity and (right := fidelity["accuracy"]):
        lines.append(
            f"Its accuracy is {right['exported']:.1%}, and the float model's {right['float']:.1%} "
            f"(chance {right['chance']:.1%})."
        )
    return [
        *lines,
        "Robustness in float does not carry over; `orbitalc evaluate` measures it.",
    ]


def candidates(report: Report) -> Table:
    """Those that a Jetson will choose among."""
    listed = report["details"].get("candidates", {}) if report.get("quantization") else {}
    rows = [
        [
            name,
            one["file"],
            str(len(one["int8_layers"])),
            f"{one['estimate']['padded_macs']:,}",
            str(one["estimate"]["kernels"]),
            f"{one['estimate']['microseconds']:,.0f}",
        ]
        for name, one in listed.items()
    ]
    numeric = ["INT8 layers", "padded multiply-adds", "estimated kernels", "estimated us"]
    return Table(["candidate", "file", *numeric], rows, frozenset(numeric))


def verification(check: Report) -> str:
    data = "simulated data" if check.get("simulated") else "the data"
    trials = f"trials of {data}" if check["real_trials"] else "trials of signed noise"
    return (
        f"Verified on {check['trials']} {trials} with {check['runtime']}: the error is "
        f"{check['error']:.1e} of the largest output (limit {check['tolerance']:.0e})."
    )
