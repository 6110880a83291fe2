"""Has hls4ml write a circuit's Vitis project, and adds the AXI4-Stream wrapper to it."""

from __future__ import annotations

import importlib.util
import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from orbitalc.errors import MissingToolError
from orbitalc.extras import how_to_install
from orbitalc.targets.zcu104.driver import SHORT_BIT
from orbitalc.targets.zcu104.hls.circuit import Circuit
from orbitalc.targets.zcu104.hls.engines import value_bytes
from orbitalc.targets.zcu104.hls.layer_list import LayerList
from orbitalc.targets.zcu104.templating import templates_of
from orbitalc.targets.zcu104.vivado import HLS_PROJECT, HLS_SCRIPT, HLS_TOP, HLS_VENDOR, PART

TEMPLATES = templates_of(__package__)
_LEAST_DEPTH = 2


def has_hls4ml() -> bool:
    return importlib.util.find_spec("hls4ml") is not None


def require_hls4ml() -> None:
    if not has_hls4ml():
        raise MissingToolError(f"a decoder for the ZCU104 needs hls4ml; {how_to_install('fpga')}")


def write_hls(folder: Path, circuit: Circuit, clock_mhz: float) -> None:
    # hls4ml reports its progress on stdout, where our results go.
    with redirect_stdout(io.StringIO()):
        model = _model(folder, LayerList(circuit), clock_mhz)
        model.config.backend.writer.write_hls(model)
    # It would name the folder in which the artifact was staged.
    settings = folder / "hls4ml_config.yml"
    settings.write_text(_without_paths(model.config.config), encoding="ascii")
    # An artifact holds no empty folder, and hls4ml's test bench needs this one.
    (folder / "tb_data" / "README.txt").write_text("decoder_test.cpp reads and writes here.\n")
    network, (output, *flags) = circuit.network, model.get_output_variables()
    facts = {
        "input": {"type": model.get_input_variables()[0].type.name},
        "output": {"type": output.type.name},
        "flags": [{"type": flag.type.name} for flag in flags],
        "steps": network.input.steps,
        "step_beats": circuit.engines[0].read_cycles,
        "value_bits": 8 * value_bytes(network.input),
        "score_steps": network.output.steps,
        "feeds_head": network.feeds_head,
        "result_bits": 128 if network.feeds_head else 32,
        "identity": network.identity,
        "short_bit": SHORT_BIT,
        "trials_in_flight": len(network.stages) + _LEAST_DEPTH,
        "project": HLS_PROJECT,
        "top": HLS_TOP,
        "vendor": HLS_VENDOR,
        "part": PART,
        "clock_mhz": clock_mhz,
    }
    for name in (f"{HLS_TOP}.cpp", HLS_SCRIPT):
        (folder / name).write_text(TEMPLATES.get_template(name).render(facts), encoding="ascii")


def _model(folder: Path, listed: LayerList, clock_mhz: float) -> Any:
    from hls4ml.model import ModelGraph
    from hls4ml.utils.config import create_config

    from orbitalc.targets.zcu104.hls.extension import register

    register()
    config = create_config(
        str(folder),
        "decoder",
        "Vitis",
        part=PART,
        clock_period=round(1000 / clock_mhz, 3),
        io_type="io_stream",
    )
    defaults = {"Precision": "fixed<16,6>", "ReuseFactor": 1, "Strategy": "Resource"}
    config["HLSConfig"] = {"Model": defaults, "LayerName": listed.settings}
    # A stamp of our own makes the same project each time, so Vivado's reports stay valid for it.
    config["Stamp"] = "orbitalc"
    model = ModelGraph.from_layer_list(config, listed.layers, outputs=listed.outputs)
    _set_depths(model, listed)
    return model


def _set_depths(model: Any, listed: LayerList) -> None:
    """hls4ml gives every FIFO a whole tensor."""
    for layer in model.get_layers():
        for stream in layer.get_variables():
            stream.pragma = stream.pragma and ("stream", _LEAST_DEPTH)
    for layer in model.get_layers():
        for name in layer.inputs if layer.name in listed.depths else ():
            if name in model.output_vars:
                stream = layer.get_input_variable(name)
                stream.pragma = stream.pragma and ("stream", listed.depths[layer.name])


def _without_paths(config: dict[str, Any]) -> str:
    import yaml

    return yaml.safe_dump(config | {"OutputDir": "."})
