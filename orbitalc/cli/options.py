"""Options that several commands take, and how they print."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import click


def _parse_shape(_: click.Context, __: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(size) for size in text.replace("x", ",").split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a shape such as 22,1125") from None


def parse_widths(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    try:
        return {name: int(width) for name, width in (text.rsplit("=", 1) for text in texts)}
    except ValueError:
        raise click.BadParameter("give a group and a number, such as conv1=6") from None


def parse_band(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    if text is None or text == "none":
        return None if text is None else []
    try:
        return [float(edge) for edge in text.replace("-", ",").split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a band such as 4,38, nor none") from None


def _parse_data(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    return list(texts) or None


def _join_lists(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> str | None:
    return ",".join(texts) or None


def refuse_own_names(context: click.Context, names: Collection[str]) -> None:
    """What `--set` names goes to the same function as the command's own options."""
    for known in context.command.params:
        if known.name in names:
            own = known.opts[-1] if isinstance(known, click.Option) else "the first argument"
            raise click.BadParameter(f"use {own} for {known.name}")
    if in_python := sorted({"example_input", "progress"}.intersection(names)):
        raise click.BadParameter(f"{in_python[0]} is for Python only; leave it out")


Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def _list_option(name: str, metavar: str, help: str) -> Decorator:
    return click.option(name, multiple=True, metavar=metavar, callback=_join_lists, help=help)


def data_options(purpose: str, required: bool = False) -> Decorator:
    return _together(
        click.option(
            "--data",
            multiple=True,
            required=required,
            metavar="D",
            callback=_parse_data,
            help=f"{purpose} A .npz, a recording (EDF, GDF, FIF), moabb:SET:SUBJECT or "
            "sim[:N[:D]]. Repeat it for several sessions; the last is the test.",
        ),
        _list_option(
            "--events", "CODE=CLASS,..", "A recording's events that start a trial, or their file."
        ),
        click.option("--tmin", type=float, metavar="S", help="Seconds from event to trial start."),
        click.option("--tmax", type=float, metavar="S", help="Seconds from event to trial end."),
        _list_option("--electrodes", "A,B,..", "Use only these electrodes."),
        _list_option("--classes", "A,B,..", "Class names, in the order of the labels or outputs."),
        click.option("--unit", metavar="U", help="The data's unit: V, mV, uV or nV."),
        click.option(
            "--sfreq", type=float, metavar="HZ", help="Sampling rate, if not in the file."
        ),
    )


device_option = click.option(
    "--device", default="cpu", metavar="NAME", help="Train and attack on: cpu, cuda or cuda:N."
)
learning_options = _together(
    click.option("--recipe", default="default", metavar="NAME", help="default or paper."),
    click.option("--seed", default=0, metavar="N", help="The same seed gives the same model."),
    click.option("--epochs", type=int, metavar="N", help="Train for N epochs, not the recipe's."),
    device_option,
)
eps_option = click.option(
    "--eps", default=0.005, show_default=True, metavar="E", help="The size of the attacks."
)
holdout_option = click.option(
    "--holdout", default=0.0, metavar="R", help="Test on this last share of one session."
)
input_shape_option = click.option(
    "--input-shape",
    metavar="N,N",
    callback=_parse_shape,
    help="Shape of one trial, if the file leaves it open.",
)
split_option = click.option(
    "--split", default="test", metavar="NAME", help="test (the default), train or all."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def show(result: Any, as_json: bool, view: Callable[[Any], Callable[[Any], None]]) -> None:
    if as_json:
        click.echo(json.dumps(result, indent=2))
    else:
        from orbitalc.report import console

        view(console)(result)
