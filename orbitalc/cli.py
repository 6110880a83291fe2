"""The command line. Nothing heavy is imported until a command runs."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

import click

import orbitalc


def _parse_shape(_: click.Context, __: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(size) for size in text.replace("x", ",").split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a shape such as 22,1125") from None


def _parse_widths(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    try:
        return {name: int(width) for name, width in (text.rsplit("=", 1) for text in texts)}
    except ValueError:
        raise click.BadParameter("give a group and a number, such as conv1=6") from None


def _parse_band(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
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


Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def _list_option(name: str, metavar: str, help: str) -> Decorator:
    return click.option(name, multiple=True, metavar=metavar, callback=_join_lists, help=help)


def _data(purpose: str, required: bool = False) -> Decorator:
    return _together(
        click.option(
            "--data",
            multiple=True,
            required=required,
            metavar="D",
            callback=_parse_data,
            help=f"{purpose} A .npz, a recording (EDF, GDF, FIF), moabb:SET:SUBJECT or sim[:N]. "
            "Repeat it for several sessions; the last is the test.",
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


_learning = _together(
    click.option("--recipe", default="default", metavar="NAME", help="default or paper."),
    click.option("--seed", default=0, metavar="N", help="The same seed gives the same model."),
    click.option("--epochs", type=int, metavar="N", help="Train for N epochs, not the recipe's."),
)
_input_shape = click.option(
    "--input-shape",
    metavar="N,N",
    callback=_parse_shape,
    help="Shape of one trial, if the file leaves it open.",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _show(result: Any, as_json: bool, view: Callable[[Any], Callable[[Any], None]]) -> None:
    if as_json:
        click.echo(json.dumps(result, indent=2))
    else:
        from orbitalc.report import console

        view(console)(result)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(orbitalc.__version__, prog_name="orbitalc")
def commands() -> None:
    """A compiler for EEG decoders."""


@commands.command("compile")
@click.argument("model")
@click.option("--target", required=True, help="onnx, cpu or jetson-fp16. See `orbitalc targets`.")
@click.option("--prune", default=0.0, metavar="R", help="Share of each group's filters to remove.")
@click.option(
    "--width",
    "widths",
    multiple=True,
    metavar="GROUP=N",
    callback=_parse_widths,
    help="Keep N filters in a group that `orbitalc inspect` lists. May be repeated.",
)
@click.option("--round-to", default=1, metavar="N", help="Round widths to a multiple of N.")
@_data("Trials to rank filters, recover and check with.")
@click.option(
    "--recover",
    default="auto",
    metavar="HOW",
    help="auto, none or clean: whether to fine-tune the pruned model on labelled data.",
)
@_learning
@click.option("--cpu", metavar="NAME", help="native, avx512, avx2, sse, neon or cortex-m.")
@_input_shape
@click.option("-o", "--output", metavar="DIR", help="Default: build/MODEL-TARGET.")
@_json
def compile_command(model: str, cpu: str | None, as_json: bool, **settings: Any) -> None:
    """Prune, rewrite, emit and check an ONNX or .pt2 MODEL."""
    artifact = orbitalc.compile(model, **(settings | {"cpu": cpu} if cpu else settings))
    _show(artifact.report if as_json else artifact, as_json, lambda view: view.show_compile)


@commands.command("train")
@click.argument("architecture", metavar="eegnet|shallow")
@_data("Labelled trials.", required=True)
@_learning
@click.option(
    "--band", metavar="LOW,HIGH", callback=_parse_band, help="Replace the recipe's band, or none."
)
@click.option("--holdout", default=0.0, metavar="R", help="Test on this last share of one session.")
@click.option("-o", "--output", metavar="MODEL", help="Default: build/ARCHITECTURE.onnx.")
@_json
def train_command(as_json: bool, **settings: Any) -> None:
    """Train a decoder, and write it as an ONNX model."""
    model = orbitalc.train(**settings)
    _show(model.report if as_json else model, as_json, lambda view: view.show_training)


@commands.command("predict")
@click.argument("model", metavar="MODEL|DIR")
@_data("Trials to classify.", required=True)
@click.option("--split", default="test", metavar="NAME", help="test (the default), train or all.")
@_input_shape
def predict_command(**settings: Any) -> None:
    """Print each trial's class and scores as CSV."""
    _show(orbitalc.predict(**settings), False, lambda view: view.show_predictions)


@commands.command("inspect")
@click.argument("model")
@_input_shape
@_json
def inspect_command(model: str, input_shape: list[int] | None, as_json: bool) -> None:
    """List the layers, costs and prunable groups of MODEL."""
    _show(orbitalc.inspect(model, input_shape=input_shape), as_json, lambda view: view.show_model)


@commands.command("verify")
@click.argument("artifact", metavar="DIR")
@_data("Trials to use in place of signed noise.")
@_json
def verify_command(as_json: bool, **settings: Any) -> None:
    """Compare an artifact with its reference."""
    _show(orbitalc.verify(**settings), as_json, lambda view: view.show_verification)


@commands.command("bench")
@click.argument("artifact", metavar="DIR")
@click.option("--batch", default=256, show_default=True, help="Batch size for throughput.")
@click.option("--seconds", default=2.0, show_default=True, help="Time to spend measuring.")
@_json
def bench_command(artifact: str, batch: int, seconds: float, as_json: bool) -> None:
    """Measure an artifact's latency and throughput."""
    _show(orbitalc.bench(artifact, batch, seconds), as_json, lambda view: view.show_timing)


@commands.command("targets")
@_json
def targets_command(as_json: bool) -> None:
    """List the targets, and what this machine can do with each."""
    _show(orbitalc.list_targets(), as_json, lambda view: view.show_targets)


def main() -> None:
    try:
        commands.main(prog_name="orbitalc", standalone_mode=False)
    except click.ClickException as error:
        if len(sys.argv) == 1:
            error.show()
            sys.exit(2)
        _fail(error.format_message(), 2)
    except click.Abort:
        _fail("interrupted", 130)
    except orbitalc.OrbitalcError as error:
        _fail(str(error), error.exit_code)
    except (OSError, MemoryError) as error:
        _fail(str(error) or "out of memory", 2)


def _fail(message: str, code: int) -> None:
    click.echo(f"orbitalc: {' '.join(message.splitlines())}", err=True)
    sys.exit(code)
