"""Writes report.html: one file that needs no network."""

from __future__ import annotations

from pathlib import Path

import jinja2

from orbitalc.pipelines.artifact import Report
from orbitalc.report import summary


def write_page(folder: Path, report: Report) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    page = templates.get_template("report.html").render(
        report=report,
        savings=summary.savings(report),
        groups=summary.pruned_groups(report),
        accuracy=summary.accuracy(report),
        verification=summary.verification(report["verification"]),
    )
    (folder / "report.html").write_text(page, encoding="utf-8", errors="backslashreplace")
