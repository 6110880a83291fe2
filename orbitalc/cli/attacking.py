"""The command that measures robustness."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import orbitalc
from orbitalc.cli.options import (
    data_options,
    device_option,
    input_shape_option,
    json_option,
    show,
    split_option,
)


def _parse_radii(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[float]:
    try:
        return [float(eps) for text in texts for eps in text.split(",")]
    except ValueError:
        raise click.BadParameter("give numbers, such as 0.005 or 0.001,0.005,0.02") from None


@click.command("evaluate")
@click.argument("model", metavar="MODEL|DIR")
@data_options("Labelled trials.", required=True)
@click.option(
    "--eps",
    multiple=True,
    default=["0.005"],
    show_default=True,
    metavar="E,..",
    callback=_parse_radii,
    help="The largest change of any input sample. Several make a sweep.",
)
@click.option("--all-attacks", is_flag=True, help="Run every attack on every trial.")
@click.option(
    "--attack",
    "attacks",
    multiple=True,
    metavar="NAME,KEY=VALUE,..",
    help="Add to the union, such as pgd,steps=500 or torchattacks:Square. May be repeated.",
)
@split_option
@click.option("--seed", default=0, metavar="N", help="The same seed gives the same result.")
@click.option("--threads", type=int, metavar="N", help="Default: every core.")
@device_option
@input_shape_option
@click.option("-o", "--output", metavar="CSV", help="Default: build/MODEL-evaluation.csv.")
@json_option
def evaluate_command(model: str, output: str | None, as_json: bool, **settings: Any) -> None:
    """Measure clean, attacked and certified accuracy."""
    table = output or Path("build", f"{Path(model).resolve().stem}-evaluation.csv")
    report = orbitalc.evaluate(model, output=table, **settings)
    show(report, as_json, lambda view: view.show_evaluation)
