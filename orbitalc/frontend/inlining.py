"""Replaces a node by the nodes that define it: a branch of an If, or a standard function's body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import onnx
from onnx import helper


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and whatever its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_read(inner)


def branch_of(node: onnx.NodeProto, condition: bool) -> list[onnx.NodeProto]:
    body = helper.get_node_attr_value(node, "then_branch" if condition else "else_branch")
    weights = [helper.make_node("Constant", [], [t.name], value=t) for t in body.initializer]
    results = zip(body.output, node.output, strict=True)
    return [
        *weights,
        *body.node,
        *(helper.make_node("Identity", [a.name], [b]) for a, b in results),
    ]


def body_of(
    node: onnx.NodeProto, opset: int, input_types: Sequence[onnx.TypeProto]
) -> list[onnx.NodeProto] | None:
    """None if the standard does not define the operator in terms of others."""
    try:
        schema: Any = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        return None
    if schema.has_context_dependent_function:
        types = [kind.SerializeToString() for kind in input_types]
        encoded = schema.get_context_dependent_function(node.SerializeToString(), types)
        function = onnx.FunctionProto.FromString(encoded)
    elif schema.has_function:
        function = schema.function_body
    else:
        return None
    outer = dict.fromkeys(["", *function.input], "") | dict(
        zip(function.input, node.input, strict=False)
    )
    outer |= {own: name for own, name in zip(function.output, node.output, strict=False) if name}
    given = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.name}
    given |= {attribute.name: attribute for attribute in node.attribute}
    for inner in function.node:
        inner.name = node.name or node.output[0]
        for names in (inner.input, inner.output):
            names[:] = [outer.get(name, f"{node.output[0]}/{name}") for name in names]
        for attribute in [attribute for attribute in inner.attribute if attribute.ref_attr_name]:
            inner.attribute.remove(attribute)
            if attribute.ref_attr_name in given:
                inner.attribute.append(given[attribute.ref_attr_name])
                inner.attribute[-1].name = attribute.name
    return list(function.node) or None
