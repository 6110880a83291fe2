"""The Verilog of a design: fixed modules, and a top that gives them their parameters."""

from __future__ import annotations

import numpy as np

from orbitalc.graph import Array
from orbitalc.splr.conv import ConvLayer
from orbitalc.splr.dense import DenseLayer, lfsr_stream
from orbitalc.splr.storage import identity
from orbitalc.targets.zcu104.design import Design
from orbitalc.targets.zcu104.templating import TEMPLATES, verbatim

TOP = "splr_top"
_MODULES = ("counter", "fifo", "framer", "synapse", "class", "verdict", "readout", "control")
_LITERAL_BITS = 256


def verilog_files(design: Design) -> dict[str, str]:
    """Each file's text, by its name."""
    elm, settings, (rows, beats) = design.elm, design.elm.settings, design.rows
    layer, shift = elm.layer, settings.average_shift
    top = TEMPLATES.get_template(f"{TOP}.v").render(
        hidden=settings.hidden,
        units=layer.units,
        classes=elm.classes,
        cycles=design.cycles,
        identity=identity(elm),
        input_bits=settings.input_bits,
        bits=settings.weight_bits,
        shift=shift,
        beats=rows * beats,
        marked=design.has_front_end,
        layer=_dense(design, layer) if isinstance(layer, DenseLayer) else _conv(design, layer),
        readout={
            "LANES": design.lanes,
            "STEP": settings.step,
            "LIMIT": settings.limit,
            "LEAD": min(int(settings.lead) << shift, 2**design.score_bits - 1),
            "PERIOD": settings.average_period,
            "SCORE_BITS": design.score_bits,
        },
    )
    names = [f"splr_{module}.v" for module in (*_MODULES, settings.hidden)]
    return {name: verbatim(name) for name in names} | {f"{TOP}.v": top}


def _dense(design: Design, layer: DenseLayer) -> dict[str, object]:
    register, sum_bits = design.register_bits, design.sum_bits
    return {
        "UNITS": "UNITS",
        "PIXELS": design.width,
        "FIELD_BITS": layer.settings.hidden_bits,
        "SUM_BITS": sum_bits,
        "REGISTER_BITS": register,
        "SEED": _packed(lfsr_stream(layer.pattern, register), 1),
        "STARTS": _packed(-layer.thresholds, sum_bits),
    }


def _conv(design: Design, layer: ConvLayer) -> dict[str, object]:
    image, settings = layer.image, layer.settings
    reach = settings.taps // 2 * design.elm.levels.top
    return {
        "ROWS": image.rows,
        "COLUMNS": image.columns,
        "CHANNELS": image.channels,
        "FILTERS": settings.filters,
        "WINDOW": settings.window,
        "TAPS": settings.taps,
        "POOL": settings.pool,
        "GROUP": design.width,
        "PLACES": _packed(layer.pattern, 32),
        "THRESHOLDS": _packed(layer.thresholds.clip(-reach, reach + 1), 32),
    }


def _packed(values: Array, width: int) -> str:
    """A constant with the first value in its lowest bits. Tools limit the length of a literal."""
    bits = "".join(np.binary_repr(int(value) % 2**width, width) for value in values.ravel()[::-1])
    pieces = (bits[at : at + _LITERAL_BITS] for at in range(0, len(bits), _LITERAL_BITS))
    literals = (f"\n            {len(piece)}'h{int(piece, 2):x}" for piece in pieces)
    return "{" + ",".join(literals) + "\n        }"
