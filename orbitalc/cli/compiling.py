"""Commands that make and examine artifacts."""

from __future__ import annotations

from typing import Any

import click

import orbitalc
from orbitalc.cli.options import (
    data_options,
    eps_option,
    input_shape_option,
    json_option,
    learning_options,
    parse_widths,
    refuse_own_names,
    show,
)


def _parse_target_options(
    context: click.Context, _: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise click.BadParameter("give a name and a value, such as level=basic")
    options = dict(text.split("=", 1) for text in texts)
    refuse_own_names(context, options)
    return options


@click.command("compile")
@click.argument("model")
@click.option(
    "--target",
    required=True,
    help="onnx, cpu, cuda, jetson-fp16, jetson-int8, zcu104-hls, zcu104-splr, or another "
    "that `orbitalc targets` lists.",
)
@click.option("--prune", default=0.0, metavar="R", help="Share of each group's filters to remove.")
@click.option(
    "--width",
    "widths",
    multiple=True,
    metavar="GROUP=N",
    callback=parse_widths,
    help="Keep N filters in a group that `orbitalc inspect` lists. May be repeated.",
)
@click.option("--round-to", default=1, metavar="N", help="Round widths to a multiple of N.")
@data_options("Trials to rank filters, recover and check with.")
@click.option(
    "--recover",
    default="auto",
    metavar="HOW",
    help="auto, none, clean or trades: how to fine-tune the pruned model on labelled data.",
)
@click.option(
    "--qat",
    is_flag=False,
    flag_value="auto",
    default="none",
    metavar="[LOSS]",
    help="INT8: train the quantized model. LOSS is clean or trades. Default: as recovered.",
)
@eps_option
@learning_options
@click.option("--cpu", metavar="NAME", help="native, avx512, avx2, sse, neon or cortex-m.")
@click.option("--gpu", metavar="NAME", help="CUDA: native, orin, a100 or h100.")
@click.option("--storage", metavar="TYPE", help="CUDA: fp32 (the default) or fp16.")
@click.option("--cycles", type=int, metavar="N", help="FPGA: the most cycles for a frame.")
@click.option("--luts", type=int, metavar="N", help="FPGA: refuse a core of more LUTs.")
@click.option("--dsps", type=int, metavar="N", help="FPGA decoder: the most DSPs. Default: 432.")
@click.option("--brams", type=int, metavar="N", help="FPGA decoder: the most block RAMs.")
@click.option("--bits", type=int, metavar="N", help="FPGA decoder: the data's width, 4 to 24.")
@click.option(
    "--agreement", type=float, metavar="S", help="FPGA decoder: with floats. Default: 0.99."
)
@click.option(
    "--input-range", type=float, metavar="R", help="FPGA decoder without data: the largest input."
)
@click.option(
    "--clock-mhz",
    type=float,
    metavar="F",
    help="FPGA: the clock. Default: 224, or 200 for a decoder.",
)
@click.option(
    "--set",
    "others",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_target_options,
    help="An option of another package's target. May be repeated.",
)
@input_shape_option
@click.option("-o", "--output", metavar="DIR", help="Default: build/MODEL-TARGET.")
@json_option
def compile_command(model: str, as_json: bool, others: dict[str, Any], **settings: Any) -> None:
    """Prune, rewrite, emit and check an ONNX or .pt2 MODEL."""
    artifact = orbitalc.compile(model, **settings | others)
    show(artifact.report if as_json else artifact, as_json, lambda view: view.show_compile)


@click.command("inspect")
@click.argument("model")
@input_shape_option
@json_option
def inspect_command(model: str, input_shape: list[int] | None, as_json: bool) -> None:
    """List the layers, costs and prunable groups of MODEL."""
    show(orbitalc.inspect(model, input_shape=input_shape), as_json, lambda view: view.show_model)


@click.command("verify")
@click.argument("artifact", metavar="DIR")
@data_options("Trials to use in place of signed noise.")
@json_option
def verify_command(as_json: bool, **settings: Any) -> None:
    """Compare an artifact with its reference."""
    show(orbitalc.verify(**settings), as_json, lambda view: view.show_verification)


@click.command("bench")
@click.argument("artifact", metavar="DIR")
@click.option("--batch", default=256, show_default=True, help="Batch size for throughput.")
@click.option(
    "--seconds", type=float, help="Time to spend measuring. Default: 2, or 60 for each Jetson run."
)
@json_option
def bench_command(artifact: str, batch: int, seconds: float | None, as_json: bool) -> None:
    """Measure an artifact's latency, throughput and, on a Jetson, energy."""
    show(orbitalc.bench(artifact, batch, seconds), as_json, lambda view: view.show_timing)


@click.command("targets")
@json_option
def targets_command(as_json: bool) -> None:
    """List the targets, and what this machine can do with each."""
    show(orbitalc.list_targets(), as_json, lambda view: view.show_targets)
