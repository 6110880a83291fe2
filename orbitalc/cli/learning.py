"""Commands that train a decoder and apply it."""

from __future__ import annotations

from typing import Any

import click

import orbitalc
from orbitalc.cli.options import (
    data_options,
    input_shape_option,
    json_option,
    learning_options,
    parse_band,
    show,
    split_option,
)


@click.command("train")
@click.argument("architecture", metavar="eegnet|shallow")
@data_options("Labelled trials.", required=True)
@learning_options
@click.option(
    "--band", metavar="LOW,HIGH", callback=parse_band, help="Replace the recipe's band, or none."
)
@click.option("--holdout", default=0.0, metavar="R", help="Test on this last share of one session.")
@click.option("-o", "--output", metavar="MODEL", help="Default: build/ARCHITECTURE.onnx.")
@json_option
def train_command(as_json: bool, **settings: Any) -> None:
    """Train a decoder, and write it as an ONNX model."""
    model = orbitalc.train(**settings)
    show(model.report if as_json else model, as_json, lambda view: view.show_training)


@click.command("predict")
@click.argument("model", metavar="MODEL|DIR")
@data_options("Trials to classify.", required=True)
@split_option
@input_shape_option
def predict_command(**settings: Any) -> None:
    """Print each trial's class and scores as CSV."""
    show(orbitalc.predict(**settings), False, lambda view: view.show_predictions)
