"""An evaluation in words and tables."""

from __future__ import annotations

from orbitalc.pipelines.artifact import Report
from orbitalc.report.summary import Table

_NUMERIC = frozenset({"accuracy", "95% interval", "tried", "broke", "eps", "robust", "certified"})


def lines(report: Report) -> list[str | Table]:
    """The verdict first."""
    split = "" if report["split"] == "all" else f" {report['split']}"
    certified = report["certified"]
    proof = "" if certified is None else f", and {certified:.1%} is certified"
    return [
        f"{report['model']}: {report['robust']:.1%} of {report['trials']}{split} trials withstand "
        f"every attack at eps {report['eps']:g}{_microvolts(report)}{proof}. "
        f"Clean accuracy is {report['clean']:.1%}, and chance is {report['chance']:.1%}.",
        *_warnings(report),
        _attacks(report),
        *([] if report["all_attacks"] else [_CASCADE]),
        *([f"No certificate: {report['uncertified_reason']}"] if certified is None else []),
        *([_sweep(report)] if len(report["sweep"]) > 1 else []),
        *report["notes"],
    ]


_CASCADE = (
    "Each attack ran on the trials still undecided, and shows what is left after it. "
    "--all-attacks runs each on all."
)


def _microvolts(result: Report) -> str:
    size = result["eps_microvolts"]
    if size is None:
        return ""
    low, high = f"{size['min']:.2g}", f"{size['max']:.2g}"
    return f" ({low} uV)" if low == high else f" ({low} to {high} uV, by electrode)"


def _warnings(report: Report) -> list[str]:
    if report["collapsed"]:
        return [
            f"The model has collapsed to one class, {report['collapsed_to']}. "
            "A constant answer cannot be attacked, so its robustness means nothing."
        ]
    if report["robust"] <= report["chance"]:
        return ["Under attack, the model does no better than a constant answer."]
    return []


def _accuracy(value: float | None, interval: list[float]) -> list[str]:
    return ["", ""] if value is None else [f"{value:.1%}", "{:.1%} to {:.1%}".format(*interval)]


def _attacks(report: Report) -> Table:
    def total(title: str, key: str) -> list[str]:
        return [title, *_accuracy(report[key], report["intervals"][key]), "", ""]

    attacks = [
        [x["name"], *_accuracy(x["accuracy"], x["interval"]), str(x["tried"]), str(x["broken"])]
        for x in report["attacks"]
    ]
    rows = [total("clean", "clean"), *attacks, total("union", "robust")]
    rows += [] if report["certified"] is None else [total("certified", "certified")]
    rows.append(["chance", f"{report['chance']:.1%}", "", "", ""])
    return Table(["", "accuracy", "95% interval", "tried", "broke"], rows, _NUMERIC)


def _sweep(report: Report) -> Table:
    rows = [
        [
            f"{result['eps']:g}{_microvolts(result)}",
            *_accuracy(result["robust"], result["intervals"]["robust"]),
            *_accuracy(result["certified"], result["intervals"]["certified"]),
        ]
        for result in sorted(report["sweep"], key=lambda result: result["eps"])
    ]
    return Table(["eps", "robust", "95% interval", "certified", "95% interval"], rows, _NUMERIC)
