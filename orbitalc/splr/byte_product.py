"""An exact product of byte matrices. NumPy's is slow, and floats take three times as long."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from onnx import parser

from orbitalc.frontend.onnx_runner import open_session
from orbitalc.graph import Array

# Without VNNI, a pair of products saturates at 16 bits.
WIDEST_WEIGHT_BITS = 7


def byte_product(levels: Array, weights: Array) -> Array:
    """`weights` are int8, and the result is int32."""
    product: Array = _session().run(None, {"a": levels.astype(np.uint8), "b": weights})[0]
    return product


@cache
def _session() -> Any:
    text = """
        <ir_version: 8, opset_import: ["": 17]>
        product (uint8[n, k] a, int8[k, m] b) => (int32[n, m] c) { c = MatMulInteger(a, b) }
    """
    return open_session(parser.parse_model(text), threads=1)
