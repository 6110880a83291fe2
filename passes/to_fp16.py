"""Converts a graph to FP16 wherever that is safe, and proves it by running the exported model.

Ranges decide first. They cannot see a loss of precision, such as a filter that cancels a large
offset, so more nodes go back to FP32 until the model passes with real rounding.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from orbitalc.analysis.envelope import Envelope
from orbitalc.analysis.ranges import measure_ranges
from orbitalc.graph import FLOAT32, Constant, Graph, Node, Private, ancestors
from orbitalc.ops import BatchNorm, Quantize
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.quantization import reads_int8
from orbitalc.passes.choose_precision import choose_precision
from orbitalc.passes.precision_judge import Judge
from orbitalc.passes.precision_plan import Plan

_NEARLY_ALL = 0.9
# So many take about as long in FP32 as a kernel takes to launch.
_CHEAP_MACS = 1_000_000


def to_fp16(graph: Graph, envelope: Envelope) -> Graph:
    """The graph in mixed precision. Its input and outputs keep their types."""
    graph = graph.rewrite([_without_statistics])
    exact = _ahead_of_quantizers(graph)
    ranges, passes = measure_ranges(graph, envelope), Judge(graph, envelope).passes

    def without(layers: Sequence[Node]) -> Plan:
        """These layers in FP32, and what lies between them and the layers before."""
        between = [x for layer in layers for x in layer.sources if not x.op.macs(x)]
        return choose_precision(graph, ranges, [*layers, *between, *exact])

    def repaired(layers: Sequence[Node]) -> Plan:
        """Finds how many of the leading layers are enough in FP32, then how few of those."""
        stop = bisect.bisect(
            range(len(layers)), False, 1, key=lambda n: passes(without(layers[:n]))
        )
        start = bisect.bisect(
            range(1, stop), False, key=lambda n: not passes(without(layers[n:stop]))
        )
        return without(layers[start:stop])

    plan = first = without([])
    if not passes(first):
        # Small errors may add up, so that any layers will do. If not, one part is at fault.
        layers = [node for node in graph.nodes if node.op.macs(node)]
        plan = repaired(sorted(layers, key=lambda layer: layer.op.macs(layer)))
        if plan.macs < _NEARLY_ALL * first.macs:
            plan = max(plan, repaired(layers), key=lambda plan: plan.macs)
    return plan.converted(graph.outputs)


def _ahead_of_quantizers(graph: Graph) -> list[Node]:
    """If FP32 is cheap there. FP16 would move some values to another level than training saw."""
    ahead = ancestors((n for n in graph.nodes if isinstance(n.op, Quantize)), graph.inputs)
    macs = sum(node.op.macs(node) for node in ahead if not reads_int8(node))
    return ahead if macs <= _CHEAP_MACS else []


def _without_statistics(node: Node, _: Private) -> Node | None:
    """A variance can leave FP16's range where the factor that it stands for does not."""
    if not isinstance(node.op, BatchNorm):
        return None
    factor, offset = (
        Constant(values.astype(FLOAT32), constant.name)
        for values, constant in zip(node.op.affine(node), node.constants, strict=False)
    )
    return binary(
        "Add", binary("Mul", node.source, factor, f"{node.name}.scale"), offset, node.name
    )
