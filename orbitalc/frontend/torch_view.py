"""A graph as a trainable `torch.fx.GraphModule`, and the way back for its weights."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from orbitalc.errors import InputError
from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.graph import Constant, Graph, Namer, Node, Shape, Value

with needs_train_extra():
    import torch
    from torch import fx, nn


def to_module(graph: Graph) -> fx.GraphModule:
    """The graph for batches of any size, in eval mode, with its own copy of every constant.

    It returns a tensor, or a tuple of them if the graph has several outputs.
    """
    root, program, attributes = nn.Module(), fx.Graph(), _attribute_names(graph)
    tracer = _Tracer(program)
    trials = tracer.create_proxy("placeholder", "trials", (), {})
    results: dict[Value, Any] = {graph.input: require_trial_shape(trials, graph.input.shape)}
    for index, node in enumerate(graph.side_inputs):
        results[node] = tracer.create_proxy("placeholder", f"side{index}", (), {})
    for constant in graph.constants:
        tensor = torch.from_numpy(np.array(constant.array, order="C"))
        if constant.role == "weight":
            root.register_parameter(attributes[constant], nn.Parameter(tensor))
        else:
            root.register_buffer(attributes[constant], tensor)
        results[constant] = tracer.create_proxy("get_attr", attributes[constant], (), {})
    for node in graph.nodes:
        inputs = tuple(results[value] for value in node.inputs)
        if node.op.depends_on_mode:
            root.add_module(attributes[node], ModeDependent(node))
            results[node] = tracer.create_proxy("call_module", attributes[node], inputs, {})
        else:
            results[node] = node.op.torch(node, *inputs)
    outputs = tuple(results[node].node for node in graph.outputs)
    program.output(outputs if len(outputs) > 1 else outputs[0])
    return fx.GraphModule(root, program).eval()


def with_trained_weights(graph: Graph, module: nn.Module) -> Graph:
    """The graph with the parameters and running statistics of a module that `to_module` made."""
    state, attributes = module.state_dict(), _attribute_names(graph)
    trained: dict[Value, Value] = {}
    for constant in graph.constants:
        if constant.role == "fixed":
            continue
        name, tensor = graph.names[constant], state.get(attributes[constant])
        if tensor is None or tensor.shape != constant.shape:
            raise InputError(
                f"the module was not made from this graph: it has no {name!r} "
                f"of shape {constant.shape}"
            )
        if tensor.isnan().any():
            raise InputError(f"the module's {name!r} holds NaN, so its training diverged")
        trained[constant] = constant.holding(tensor.to("cpu", torch.float64, copy=True).numpy())
    return graph.map(lambda node, inputs: node.on(*(trained.get(x, x) for x in inputs)))


class ModeDependent(nn.Module):
    """One node that follows `train()` and `eval()`. Tracing it would freeze the mode."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        # Cut from its ancestors, which a deep copy would otherwise recurse through.
        inputs = (replace(x, inputs=()) if isinstance(x, Node) else x for x in node.inputs)
        self.node = replace(node, inputs=tuple(inputs))

    def forward(self, *inputs: torch.Tensor) -> Any:
        result = self.node.op.torch(self.node, *inputs, training=self.training)
        # The detour gives the gradient plain strides. PyTorch's batch norm on the CPU misreads
        # a transposed gradient that has an axis of size 1, and returns wrong numbers.
        return result.flatten().view_as(result)

    def extra_repr(self) -> str:
        return repr(self.node.op)


def require_trial_shape(trials: Any, shape: Shape) -> Any:
    """Without this, a reshape could take one long trial for several."""
    if isinstance(trials, fx.Proxy):
        return trials.tracer.create_proxy("call_function", require_trial_shape, (trials, shape), {})
    if trials.shape[1:] != shape:
        wanted = " x ".join(map(str, ("batch", *shape)))
        raise InputError(f"the model takes {wanted}, not {' x '.join(map(str, trials.shape))}")
    return trials


class _Tracer(fx.proxy.GraphAppendingTracer):
    def create_arg(self, a: Any) -> Any:
        # fx writes arguments out with `repr`, and a NumPy number's is not valid there.
        return super().create_arg(a.item() if isinstance(a, np.generic) else a)


def _attribute_names(graph: Graph) -> dict[Value, str]:
    """Plain identifiers, since fx pastes them into source code that it runs.

    The prefix keeps them clear of keywords and of a module's own attributes.
    """
    namer, attributes = Namer(), {}
    for value, name in graph.names.items():
        prefix = value.role if isinstance(value, Constant) else "layer"
        attributes[value] = namer(f"{prefix}_{re.sub('[^0-9A-Za-z]+', '_', name)}")
    return attributes
