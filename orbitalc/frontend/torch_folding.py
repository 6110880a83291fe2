"""Computes the part of an exported program that does not depend on the trial.

That turns max-norm, weight normalization, sinc filters and position codes into plain tensors,
whether or not ONNX has the operators that they use.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, dropwhile, pairwise
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from orbitalc.errors import ModelError

aten = torch.ops.aten
_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
MODE_BLOCKS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")
_SPLITS = ("split", "split_with_sizes", "chunk", "tensor_split", "unbind")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@dataclass(frozen=True)
class Origin:
    """The weight that a constant comes from. Of several, the greatest gives it its name."""

    learned: bool = False
    size: int = 0
    name: str = "constant"


def fold(program: ExportedProgram, names: Mapping[str, str]) -> tuple[nn.Module, dict[str, Origin]]:
    """A module of what is left, and the origin of each of its buffers.

    `names` says what to call the program's weights, where not by their own names.
    """
    _inline_mode_blocks(program.graph_module)
    folder = _Folder(program, names)
    return fx.GraphModule(folder.root, folder.graph), folder.buffers


def _inline_mode_blocks(module: fx.GraphModule) -> None:
    """Tracing makes a subgraph of each `with torch.enable_grad()` or `with torch.autocast()`."""
    graph = module.graph
    for node in list(graph.nodes):
        if getattr(node.target, "__name__", None) not in MODE_BLOCKS:
            continue
        block, *operands = dropwhile(lambda setting: not isinstance(setting, fx.Node), node.args)
        body = getattr(module, block.target)
        _inline_mode_blocks(body)
        inputs = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
        with graph.inserting_before(node):
            results: Any = graph.graph_copy(body.graph, inputs)
        picks = list(node.users)
        for pick in picks:
            pick.replace_all_uses_with(results[pick.args[1]])
        for replaced in (*picks, node, block):
            graph.erase_node(replaced)


class _Folder:
    def __init__(self, program: ExportedProgram, names: Mapping[str, str]) -> None:
        self.root, self.graph = nn.Module(), fx.Graph()
        self.buffers: dict[str, Origin] = {}
        # A node's value is either known, or a node of the new graph.
        self.values: dict[fx.Node, Any] = {}
        self.origins: dict[fx.Node, Origin] = {}
        self.snapshots: dict[tuple[int, int], fx.Node] = {}
        stored = {**program.state_dict, **program.constants}
        placeholders = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            if spec.target is None:
                self.values[node] = self.graph.placeholder("trials")
                self.varying = _varying(program.graph, node)
                continue
            tensor, name = stored[spec.target], names.get(spec.target, spec.target)
            name = re.sub(r"parametrizations\.(\w+)\.original\d*$", r"\1", name)
            self.values[node] = tensor.detach().clone()
            self.origins[node] = Origin(isinstance(tensor, nn.Parameter), tensor.numel(), name)
        for node in program.graph.nodes:
            self._visit(node)

    def _visit(self, node: fx.Node) -> None:
        if node.op == "output":
            outputs = (x for x in node.args[0] if isinstance(x, fx.Node))  # type: ignore[union-attr]
            self.graph.output(tuple(map(self._operand, outputs)))
        elif node.op == "get_attr":
            raise ModelError("control flow, such as torch.cond, is not supported")
        elif node.op == "call_function":
            function: Any = node.target
            lookup = self._operand if node in self.varying else self.values.__getitem__
            args, kwargs = fx.map_arg((node.args, node.kwargs), lookup)
            if node in self.varying:
                self.values[node] = self._emit(node, args, kwargs)
                return
            self.values[node] = function(*args, **kwargs)
            origins = (self.origins[source] for source in node.all_input_nodes)
            self.origins[node] = max(origins, key=lambda x: (x.learned, x.size), default=Origin())
            for written in _written(node):
                self.origins[written] = self.origins[node]

    def _operand(self, node: fx.Node) -> Any:
        value = self.values[node]
        if not isinstance(value, torch.Tensor):
            return value
        # A later step may change the tensor in place, which advances its version.
        key = id(value), value._version
        if key not in self.snapshots:
            name = f"constant_{len(self.buffers)}"
            self.root.register_buffer(name, value.clone(memory_format=torch.contiguous_format))
            self.buffers[name] = self.origins[node]
            self.snapshots[key] = self.graph.get_attr(name)
        return self.snapshots[key]

    def _emit(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        function: Any = node.target
        call, name = self.graph.call_function, getattr(function, "_opname", "").removesuffix("_")
        if name.removesuffix("_cell") in _RECURRENT:
            raise ModelError("recurrent layers are not supported")
        if name in _DROPOUTS:
            x, ratio, _ = args
            # The exporter removes every other spelling of dropout in eval mode.
            kept = aten.native_dropout.default, (x, float(ratio), False)
            return call(operator.getitem, (call(*kept), 0)) if ratio else x
        if name.removeprefix("unsafe_") in _SPLITS:
            # The exporter would make an ONNX sequence, where slices do.
            listed = (argument.name for argument in function._schema.arguments)
            axis = {**dict(zip(listed, args, strict=False)), **kwargs}.get("dim", 0)
            parts = node.meta["val"]
            if name == "unbind":
                return [call(aten.select.int, (args[0], axis, at)) for at in range(len(parts))]
            bounds = pairwise(accumulate((part.shape[axis] for part in parts), initial=0))
            return [call(aten.slice.Tensor, (args[0], axis, *pair)) for pair in bounds]
        if function is operator.getitem and isinstance(args[0], list):
            return args[0][args[1]]
        return call(function, args, kwargs)


def _varying(graph: fx.Graph, trials: fx.Node) -> set[fx.Node]:
    """The nodes that depend on the trials, as zeros do once a part of a trial is written there."""
    varying, count = {trials}, 0
    while count < len(varying):
        count = len(varying)
        for node in graph.nodes:
            if varying.intersection(node.all_input_nodes):
                varying.update([node, *_written(node)])
    return varying


def _written(node: fx.Node) -> Iterator[fx.Node]:
    """The tensor that an in-place operator changes, and those that it is a view of."""
    schema = getattr(node.target, "_schema", None)
    if schema is None or not schema.is_mutable:
        return
    target: Any = node.kwargs.get("out", node.args[0])
    yield target
    while target.target is operator.getitem or _returns_its_input(target):
        target = target.args[0]
        yield target


def _returns_its_input(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and any(result.alias_info for result in schema.returns)
