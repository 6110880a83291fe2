"""Commands that train a decoder and apply it."""

from __future__ import annotations

import json
from fractions import Fraction
from typing import Any

import click

import orbitalc
from orbitalc.cli.options import (
    data_options,
    holdout_option,
    input_shape_option,
    json_option,
    learning_options,
    parse_band,
    refuse_own_names,
    show,
    split_option,
)


def _parse_settings(
    context: click.Context, _: click.Parameter, texts: tuple[str, ...]
) -> dict[str, Any]:
    pairs = (text.partition("=") for text in texts)
    given = {name.strip().replace("-", "_"): value for name, _, value in pairs}
    refuse_own_names(context, given.keys() - {"epochs"})  # a setting of the recipe too
    try:
        return {name: _value(value) for name, value in given.items()}
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter("give a name and a number, such as units=2048") from None


def _value(text: str) -> Any:
    return float(Fraction(text)) if "/" in text else json.loads(text.lower())


@click.command("train")
@click.argument("architecture", metavar="eegnet|shallow|splr-elm")
@data_options("Labelled trials.", required=True)
@learning_options
@click.option(
    "--band", metavar="LOW,HIGH", callback=parse_band, help="Replace the recipe's band, or none."
)
@holdout_option
@click.option("--hidden", metavar="KIND", help="For splr-elm: dense (the default) or conv.")
@click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_settings,
    help="For splr-elm: replace a setting of the recipe. May be repeated.",
)
@click.option("-o", "--output", metavar="MODEL", help="Default: build/ARCHITECTURE.onnx.")
@json_option
def train_command(
    as_json: bool, hidden: str | None, changes: dict[str, Any], **settings: Any
) -> None:
    """Train a decoder, and write it as an ONNX model."""
    changes |= {"hidden": hidden} if hidden else {}
    model = orbitalc.train(**settings | changes)
    show(model.report if as_json else model, as_json, lambda view: view.show_training)


@click.command("predict")
@click.argument("model", metavar="MODEL|DIR")
@data_options("Trials to classify.", required=True)
@split_option
@input_shape_option
def predict_command(**settings: Any) -> None:
    """Print each trial's class and scores as CSV."""
    show(orbitalc.predict(**settings), False, lambda view: view.show_predictions)
