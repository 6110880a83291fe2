"""Brings every exporter's spelling of a layer to one form.

Time is the last axis of a convolution, padding is an attribute, a bias is an input, and reshapes
and transposes move down the graph until they meet and cancel. Parameters keep their meaning, so
the result trains as the source does.
"""

from __future__ import annotations

from dataclasses import replace

from orbitalc.graph import Constant, Graph, Node, Private, Value
from orbitalc.ops import Binary, Conv, Linear, Pad, Pool, Rearrange, Reshape, Slice, Unary, Window
from orbitalc.ops.indexing import pad
from orbitalc.ops.layout import rearrange, reshape, swap_last
from orbitalc.ops.window import WindowOp


def canonicalize(graph: Graph) -> Graph:
    graph = graph.rewrite(
        [_merge_layouts, _hoist_over_padding, _sink_rearrangement, _put_time_last]
    )
    return graph.rewrite(
        [
            _merge_layouts,
            _hoist_over_padding,
            _sink_rearrangement,
            _absorb_padding,
            _absorb_crop,
            _absorb_bias,
            _rows_to_filters,
            _classifier_to_linear,
            _square,
            _erf_to_gelu,
        ]
    )


def _merge_layouts(node: Node, private: Private) -> Node | None:
    if isinstance(node.op, Rearrange) and node.op.permutes:
        simpler = rearrange(node.source, node.op.axes)
    elif isinstance(node.op, Rearrange | Reshape):
        keeps_order = isinstance(node.source.op, Reshape)
        simpler = reshape(node.source.source if keeps_order else node.source, node.shape)
    else:
        return None
    return None if (simpler.op, simpler.inputs) == (node.op, node.inputs) else simpler


def _hoist_over_padding(node: Node, private: Private) -> Node | None:
    """Rearrange(Pad(x)) = Pad(Rearrange(x)), which puts the padding next to its consumer."""
    if not (isinstance(node.op, Rearrange) and isinstance(padding := node.source.op, Pad)):
        return None
    moved = replace(padding, axis=node.op.axes.index(padding.axis))
    return moved(rearrange(node.source.source, node.op.axes), name=node.source.name)


def _sink_rearrangement(node: Node, private: Private) -> Node | None:
    """op(Rearrange(x)) = Rearrange(op(x))."""
    first = node.source
    if not isinstance(layout := first.op, Rearrange):
        return None
    rank = len(first.source.shape)
    if any(axis is None and size > 1 for axis, size in zip(layout.axes, node.shape, strict=False)):
        return None
    if layout.permutes and any(source.op != layout for source in node.sources):
        return None  # it would only move the transposition to another input
    if (op := node.op.before(layout.axes, rank)) is None:
        return None
    inputs = [
        rearrange(x, layout.inverse(rank)) if op.aligned or isinstance(x, Node) else x
        for x in node.inputs
    ]
    return rearrange(op(*inputs, name=node.name), layout.axes)


def _put_time_last(node: Node, private: Private) -> Node | None:
    if not (isinstance(op := node.op, WindowOp) and _time_is_on_rows(node, op)):
        return None
    constants = [swap_last(c) if len(c.shape) == 4 else c for c in node.constants]
    swapped = replace(op, rows=op.time, time=op.rows)
    return swap_last(swapped(_swapped(node.source), *constants, name=node.name))


def _swapped(x: Node) -> Node:
    if isinstance(x.op, Pad):
        return replace(x.op, axis=(0, 2, 1)[x.op.axis])(_swapped(x.source), name=x.name)
    return swap_last(x)


def _time_is_on_rows(node: Node, op: WindowOp) -> bool:
    _, height, length = node.source.shape
    if 1 in (height, length):
        return height > 1
    # Follow the layer before, so that no transposition comes between the two.
    x, swapped = node.source, False
    while x.sources and len(x.shape) == 3 and not isinstance(x.op, WindowOp | Reshape):
        swapped ^= x.op == Rearrange((0, 2, 1)) or x.op == Rearrange((None, 2, 1))
        x = x.source
    if isinstance(x.op, WindowOp) and min(x.shape[1:]) > 1:
        return swapped
    # A spatial filter covers all electrodes, and a temporal one slides.
    if op.time.taps == 1 < op.rows.taps:
        return not op.rows.covers(height)
    if op.rows.taps == 1 < op.time.taps:
        return op.time.covers(length)
    return height > length


def _with_window(op: WindowOp, axis: int, window: Window) -> WindowOp:
    return replace(op, rows=window) if axis == 1 else replace(op, time=window)


def _absorb_padding(node: Node, private: Private) -> Node | None:
    op, padding = node.op, node.source.op
    if not (isinstance(op, WindowOp) and isinstance(padding, Pad)):
        return None
    if padding.fill or padding.axis == 0:
        return None
    window = op.windows[padding.axis - 1]
    ahead, behind = window.ahead + padding.ahead, window.behind + padding.behind
    if isinstance(op, Pool) and not (op.average and max(ahead, behind) < window.taps):
        return None
    wider = _with_window(op, padding.axis, replace(window, ahead=ahead, behind=behind))
    return wider(node.source.source, *node.constants, name=node.name)


def _absorb_crop(node: Node, private: Private) -> Node | None:
    """A convolution need not compute outputs that are cut off, as in a causal layer."""
    crop, conv = node.op, node.source
    if not (isinstance(crop, Slice) and isinstance(conv.op, Conv) and private(conv)):
        return None
    if crop.axis == 0 or crop.step > 1:
        return None
    window, size = conv.op.windows[crop.axis - 1], conv.source.shape[crop.axis]
    ahead = window.ahead - crop.start * window.stride
    behind = (crop.stop - 1) * window.stride + window.span - window.ahead - size
    if min(ahead, behind) <= -size:
        return None
    x = pad(conv.source, crop.axis, min(ahead, 0), min(behind, 0))
    window = replace(window, ahead=max(ahead, 0), behind=max(behind, 0))
    return _with_window(conv.op, crop.axis, window)(x, *conv.constants, name=conv.name)


def _absorb_bias(node: Node, private: Private) -> Node | None:
    if node.op != Binary("Add") or not node.constants:
        return None
    layer, (bias,) = node.source, node.constants
    if not (isinstance(layer.op, Conv | Linear) and len(layer.inputs) == 2 and private(layer)):
        return None
    axis = 0 if isinstance(layer.op, Conv) else -1
    if layer.shape != node.shape or not bias.array.size == bias.shape[axis] == layer.shape[axis]:
        return None
    role = layer.constants[0].role if bias.array.size == 1 else bias.role
    return layer.on(*layer.inputs, Constant(bias.array.ravel(), bias.name, role))


def _rows_to_filters(node: Node, private: Private) -> Node | None:
    """Filters that were moved to the rows, only to be summed whole, stay filters."""
    op, x = node.op, node.source
    if not (isinstance(op, Conv) and x.op == Rearrange((None, 0, 2))):
        return None
    if not (isinstance(x.source.op, Conv) and op.rows.covers(x.shape[1])):
        return None
    weight, *bias = node.constants
    return Conv(time=op.time)(x.source, rearrange(weight, [0, 2, 1, 3]), *bias, name=node.name)


def _classifier_to_linear(node: Node, private: Private) -> Node | None:
    op, x = node.op, node.source
    if not (isinstance(op, Conv) and op.groups == 1):
        return None
    if not (op.rows.covers(x.shape[1]) and op.time.covers(x.shape[2])):
        return None
    weight, *bias = node.constants
    matrix = weight.holding(weight.array.reshape(node.shape[0], -1))
    return reshape(Linear()(reshape(x, (x.size,)), matrix, *bias, name=node.name), node.shape)


def _square(node: Node, private: Private) -> Node | None:
    if node.op == Binary("Mul") and node.inputs[0] is node.inputs[1]:
        return Unary("Pow", (2.0,))(node.source, name=node.name)
    return None


def _factors(value: Value, depth: int = 2) -> tuple[float, list[Value]]:
    """A product as one number and its other factors."""
    if isinstance(value, Constant):
        return (value.array.item(), []) if value.array.size == 1 else (1.0, [value])
    if not depth or value.op not in (Binary("Mul"), Binary("Div")):
        return 1.0, [value]
    (left, ours), (right, theirs) = (_factors(x, depth - 1) for x in value.inputs)
    if value.op == Binary("Mul"):
        return left * right, ours + theirs
    return (1.0, [value]) if theirs or not right else (left / right, ours)


def _erf_to_gelu(node: Node, private: Private) -> Node | None:
    """x * (1 + erf(x / sqrt 2)) / 2, with its factors in any order."""
    if node.op != Binary("Mul"):
        return None
    scale, factors = _factors(node)
    if scale != 0.5 or len(factors) != 2:
        return None
    for x, gate in (factors, factors[::-1]):
        if not (isinstance(gate, Node) and gate.op == Binary("Add") and x.shape == node.shape):
            continue
        ones = [c.array.ravel().tolist() for c in gate.constants] == [[1.0]]
        if ones and gate.source.op == Unary("Erf"):
            slope, inner = _factors(gate.source.source)
            if inner == [x] and abs(2 * slope * slope - 1) < 1e-6 and slope > 0:
                return Unary("Gelu")(x, name=gate.source.name)
    return None
