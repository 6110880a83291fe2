"""Writes report.html: one file that needs no network and no script."""

from __future__ import annotations

import platform
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import onnx

from orbitalc.pipelines.artifact import Report
from orbitalc.report import hardware, summary
from orbitalc.robustness.intervals import proportion_interval
from orbitalc.text import printable

# A compile loads neither the studies nor matplotlib, which would double its time.
if TYPE_CHECKING:
    from orbitalc.studies.results import SearchResult, StudyResult


def write_page(folder: Path, report: Report) -> None:
    versions = {
        "orbitalc": report["orbitalc_version"],
        "python": platform.python_version(),
        "numpy": np.__version__,
        "onnx": onnx.__version__,
    }
    helpers = {"summary": summary, "hardware": hardware, "interval": proportion_interval}
    _write(folder, "compile.html", report=report, versions=versions, **helpers)


def write_search_page(folder: Path, result: SearchResult) -> None:
    """Also saves each figure under `figures`."""
    from orbitalc.report.figures import search_figures

    _write(folder, "search.html", result=result, figures=search_figures(folder, result))


def write_study_page(folder: Path, result: StudyResult) -> None:
    """Also saves each figure under `figures`, with its cohort's number before its name."""
    from orbitalc.report.figures import study_figures
    from orbitalc.report.study_console import describe_failure
    from orbitalc.studies.study import cohort_title

    _write(
        folder,
        "study.html",
        result=result,
        figures=study_figures(folder, result),
        titles=[cohort_title(cohort) for cohort in result["cohorts"]],
        failures=[describe_failure(failure) for failure in result["failures"]],
    )


def _write(folder: Path, template: str, **content: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["as"] = format
    page = templates.get_template(template).render(content)
    (folder / "report.html").write_text(page, encoding="utf-8")


def _visible(value: Any) -> Any:
    """Spells out the control codes in a name. Markup is the templates' own, and stays."""
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value) if is_text else value
