"""The command line. Nothing heavy is imported until a command runs."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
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
@click.option("--data", metavar="FILE", help="A .npz of trials, to rank filters and check with.")
@click.option("--cpu", metavar="NAME", help="native, avx512, avx2, neon or cortex-m (target cpu).")
@_input_shape
@click.option("-o", "--output", metavar="DIR", help="Default: build/MODEL-TARGET.")
@_json
def compile_command(model: str, cpu: str | None, as_json: bool, **settings: Any) -> None:
    """Prune, rewrite, emit and check an ONNX or .pt2 MODEL."""
    artifact = orbitalc.compile(model, **settings, **({"cpu": cpu} if cpu else {}))
    _show(artifact.report if as_json else artifact, as_json, lambda view: view.show_compile)


@commands.command("inspect")
@click.argument("model")
@_input_shape
@_json
def inspect_command(model: str, input_shape: list[int] | None, as_json: bool) -> None:
    """List the layers, costs and prunable groups of MODEL."""
    _show(orbitalc.inspect(model, input_shape=input_shape), as_json, lambda view: view.show_model)


@commands.command("verify")
@click.argument("artifact", metavar="DIR")
@click.option("--data", metavar="FILE", help="A .npz of trials. Default: signed noise.")
@_json
def verify_command(artifact: str, data: str | None, as_json: bool) -> None:
    """Compare an artifact with its reference."""
    _show(orbitalc.verify(artifact, data), as_json, lambda view: view.show_verification)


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
    except OSError as error:
        _fail(str(error), 2)


def _fail(message: str, code: int) -> None:
    click.echo(f"orbitalc: {' '.join(message.splitlines())}", err=True)
    sys.exit(code)
