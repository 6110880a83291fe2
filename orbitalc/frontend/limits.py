"""How large a model may be. Each limit is checked before the memory is asked for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import onnx

from orbitalc.graph import Shape
from orbitalc.ops.base import require

MAX_MODEL_BYTES = 2**30
MAX_NODES = 20_000
MAX_ELEMENTS = 2**27
MAX_FIXED_BATCH = 4096
MAX_FOLDING_STEPS = 2**33
_DEEPEST_CALL = 32


def check_size(shape: Shape) -> None:
    # An empty tensor with a huge axis is no cheaper to loop over.
    fits = math.prod(abs(size) or 1 for size in shape) <= MAX_ELEMENTS
    require(fits, f"a tensor of shape {shape} is past the limit of {MAX_ELEMENTS:,} values")


def check_batch(batch: int, trial_size: int) -> None:
    """Checks run a file on whole batches of the size that it declares."""
    fits = batch <= MAX_FIXED_BATCH and batch * trial_size <= 4 * MAX_ELEMENTS
    require(fits, f"a batch of {batch:,} is past the limit; export the model with a batch of 1")


def check_bytes(subject: str, size: int) -> None:
    limit = f"the limit is {MAX_MODEL_BYTES >> 20:,} MiB"
    require(size <= MAX_MODEL_BYTES, f"{subject} would take {-(-size >> 20):,} MiB; {limit}")


def check_nodes(model: onnx.ModelProto) -> None:
    """Counts subgraphs too, and each function as often as it is called."""
    functions = {(one.domain, one.name, one.overload): one for one in model.functions}
    sizes = {key: function.ByteSize() for key, function in functions.items()}

    def copies(nodes: Sequence[onnx.NodeProto], depth: int) -> Iterator[int]:
        require(depth <= _DEEPEST_CALL, "a function calls itself, or graphs nest too deeply")
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            yield sizes.get(key, 0)
            graphs = (graph for entry in node.attribute for graph in (entry.g, *entry.graphs))
            for body in (*graphs, functions.get(key)):
                if body is not None and body.node:
                    yield from copies(body.node, depth + 1)

    inlined = 0
    for count, size in enumerate(copies(model.graph.node, 0)):
        require(count < MAX_NODES, f"the model has more nodes than the limit of {MAX_NODES:,}")
        if size:
            check_bytes("the model's functions", inlined := inlined + size)
