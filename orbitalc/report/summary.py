"""The rows and sentences that the terminal and the page share."""

from __future__ import annotations

from dataclasses import dataclass

from orbitalc.pipelines.artifact import Report


@dataclass(frozen=True)
class Table:
    """Columns whose headings are in `numeric` align right."""

    headings: list[str]
    rows: list[list[str]]
    numeric: frozenset[str] = frozenset({"parameters", "multiply-adds", "change", "width", "kept"})


def savings(report: Report) -> Table:
    """Each stage against the one before, so that pruning and rewriting each get their own credit."""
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


def verification(check: Report) -> str:
    trials = "trials of the data" if check["real_trials"] else "trials of signed noise"
    return (
        f"Verified on {check['trials']} {trials} with {check['runtime']}: the error is "
        f"{check['error']:.1e} of the largest output (limit {check['tolerance']:.0e})."
    )
