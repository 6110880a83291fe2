"""The commands that search for operating points, and repeat that over subjects."""

from __future__ import annotations

import sys
from typing import Any

import click

import orbitalc
from orbitalc.cli.options import (
    data_options,
    device_option,
    eps_option,
    holdout_option,
    input_shape_option,
    json_option,
    learning_options,
    show,
)


def _parse_numbers(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(number) for number in text.split(",") if number]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers such as 0.25,0.5") from None


def _parse_names(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


_workers = click.option(
    "--workers", type=int, metavar="N", help="Local processes. Default: one for each core."
)
_scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers."
)


@click.command("search")
@click.argument("model")
@data_options("Labelled trials.", required=True)
@eps_option
@click.option("--target", metavar="T", help="Where to measure latency. Default: cpu.")
@click.option(
    "--reductions",
    metavar="R,..",
    callback=_parse_numbers,
    help="Shares of the filters to remove. Default: eighths up to 0.625.",
)
@click.option(
    "--recoveries", metavar="HOW,..", callback=_parse_names, help="Default: none,clean,trades."
)
@click.option(
    "--precisions", metavar="P,..", callback=_parse_names, help="fp16 or int8, to try beside fp32."
)
@click.option(
    "--clean-tolerance", type=float, metavar="D", help="Clean accuracy to spare. Default: 0.03."
)
@click.option(
    "--robust-tolerance", type=float, metavar="D", help="PGD20 accuracy to spare. Default: 0.02."
)
@click.option("--max-parameters", type=int, metavar="N", help="A budget for size.")
@click.option("--max-latency-us", type=float, metavar="US", help="A budget for one trial's time.")
@click.option(
    "--sweep",
    metavar="E,..",
    callback=_parse_numbers,
    help="More values of eps to confirm at. Default: half and twice --eps.",
)
@learning_options
@holdout_option
@_workers
@_scheduler
@input_shape_option
@click.option("-o", "--output", metavar="DIR", help="Default: build/MODEL-search.")
@json_option
def search_command(as_json: bool, **settings: Any) -> None:
    """Find the smallest, most robust and fastest pruned MODEL."""
    from orbitalc.report.study_console import show_search

    results = orbitalc.search(**settings)
    show(results.report if as_json else results, as_json, lambda _: show_search)


@click.command("study")
@click.argument("file", metavar="STUDY.toml")
@device_option
@_workers
@_scheduler
@click.option("-o", "--output", metavar="DIR", help="Default: build/STUDY. It resumes from there.")
@json_option
def study_command(as_json: bool, **settings: Any) -> None:
    """Train, prune, recover and attack over subjects and seeds."""
    from orbitalc.report.study_console import show_study

    results = orbitalc.study(**settings)
    show(results.report if as_json else results, as_json, lambda _: show_study)
    if results.report["failures"]:
        sys.exit(orbitalc.CheckError.exit_code)
