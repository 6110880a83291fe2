"""The operator table. Importing a module registers the ONNX operators that it reads."""

from orbitalc.ops import einsum, resize, selection, spectral
from orbitalc.ops.arithmetic import Binary
from orbitalc.ops.base import Input, Op, placeholder
from orbitalc.ops.conv import Conv
from orbitalc.ops.indexing import Concat, Gather, Pad, Slice
from orbitalc.ops.layout import Expand, Rearrange, Reshape
from orbitalc.ops.linear import Linear, MatMul
from orbitalc.ops.normalization import BatchNorm, LayerNorm, Softmax
from orbitalc.ops.passthrough import Cast, Dropout
from orbitalc.ops.pool import Pool
from orbitalc.ops.quantization import Quantize
from orbitalc.ops.reduce import Reduce
from orbitalc.ops.rounding import Round
from orbitalc.ops.unary import Unary
from orbitalc.ops.window import Window

__all__ = [
    "BatchNorm",
    "Binary",
    "Cast",
    "Concat",
    "Conv",
    "Dropout",
    "Expand",
    "Gather",
    "Input",
    "LayerNorm",
    "Linear",
    "MatMul",
    "Op",
    "Pad",
    "Pool",
    "Quantize",
    "Rearrange",
    "Reduce",
    "Reshape",
    "Round",
    "Slice",
    "Softmax",
    "Unary",
    "Window",
    "einsum",
    "placeholder",
    "resize",
    "selection",
    "spectral",
]
