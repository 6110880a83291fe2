"""A graph as a differentiable PyTorch function, whose passes in both directions are compiled C."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.graph import Array, Constant, Graph, Node, Shape
from orbitalc.ops import Conv
from orbitalc.ops.correlation import Correlation
from orbitalc.ops.term import Term, graph_of
from orbitalc.passes.differentiate import flows_from
from orbitalc.routine import Routine, input_names
from orbitalc.targets.cpu.routine import run_natively

with needs_train_extra():
    import torch
    from torch import Tensor
    from torch.autograd.function import Function, once_differentiable


class Compiled:
    """Build the graph from `given` inputs and `convolved`, call `finish`, and then call it.

    Each argument is a tensor by name. An input has a row for each trial, or is shared by all.
    """

    def __init__(self) -> None:
        self._inputs: dict[str, Term] = {}
        self._convolutions: dict[str, Node] = {}
        self._outputs: list[Term] = []
        self._backward: dict[tuple[str, ...], Graph] = {}

    def given(self, name: str, shape: Shape) -> Term:
        return self._inputs.setdefault(name, Term.given(name, *shape))

    def convolved(self, x: Term, like: Node, name: str) -> Term:
        """x under the convolution `like`, with the weight that the argument `name` will give.

        In the graph, a weight holds its own positions among all weights, counted from 1. So
        whatever rearranges or pads a weight also shows where its values are to be fetched.
        """
        shape = like.constants[0].shape
        start = 1 + sum(node.constants[0].array.size for node in self._convolutions.values())
        places = np.arange(start, start + math.prod(shape), dtype=np.float32).reshape(shape)
        self._convolutions[name] = like.op(x.node, Constant(places, name))
        return Term(self._convolutions[name])

    def finish(self, *outputs: Term) -> Compiled:
        self._outputs = list(outputs)
        self._forward = graph_of(**{f"output{at}": term for at, term in enumerate(outputs)})
        return self

    @property
    def _names(self) -> list[str]:
        return [*self._inputs, *self._convolutions]

    def __call__(self, tensors: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        return _Passes.apply(self, *(tensors[name] for name in self._names))

    def forward(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        return self._run(self._forward, dict(zip(self._names, arguments, strict=True)))

    def backward(
        self,
        arguments: Sequence[Tensor],
        wanted: Sequence[bool],
        outputs: Sequence[Tensor],
        flows: Sequence[Tensor],
    ) -> list[Tensor | None]:
        tensors = dict(zip(self._names, arguments, strict=True))
        names = tuple(name for name, wants in zip(self._names, wanted, strict=True) if wants)
        if names not in self._backward:
            self._backward[names] = self._backward_graph(names)
        for at, (output, flow) in enumerate(zip(outputs, flows, strict=True)):
            tensors |= {f"output{at}": output, f"flow{at}": flow}
        by_trial = self._run(self._backward[names], tensors)
        gradients = {
            name: (rows if rows.numel() == tensors[name].numel() else rows.sum(0))
            for name, rows in zip(names, by_trial, strict=True)
        }
        return [
            gradients[x].view(tensors[x].shape) if x in gradients else None for x in self._names
        ]

    def _backward_graph(self, names: Sequence[str]) -> Graph:
        """It computes the forward pass again, which is faster than fetching it, but for outputs."""
        seeds = {y.node: Term.given(f"flow{at}", *y.shape) for at, y in enumerate(self._outputs)}
        nodes = {name: term.node for name, term in self._inputs.items()} | self._convolutions
        flows = flows_from(seeds, [nodes[name] for name in names])

        def gradient(node: Node) -> Term:
            if not isinstance(node.op, Conv):
                return flows[node]
            return Term(node.source).then(Correlation(node.op), flows[node])

        kept = {y.node: Term.given(f"output{at}", *y.shape) for at, y in enumerate(self._outputs)}
        graph = graph_of(**{f"for {name}": gradient(nodes[name]) for name in names})
        graph = graph.map(lambda node, new: kept[node].node if node in kept else node.on(*new))
        ports = zip(graph.output_ports, graph.outputs, strict=True)
        return graph_of(**{port.name: Term(node) for port, node in ports})

    def _run(self, graph: Graph, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        def flat(name: str) -> Array:
            return tensors[name].detach().contiguous().numpy().ravel()

        inputs = zip(input_names(graph), graph.inputs, strict=True)
        given = {name: flat(name).reshape(-1, node.size) for name, node in inputs}
        pool = np.concatenate([np.zeros(1, np.float32), *map(flat, self._convolutions)])
        weights = {c: pool[c.array.astype(int)] for c in graph.constants if c.role == "weight"}
        count, wanted = max(map(len, given.values())), [port.name for port in graph.output_ports]
        routine = Routine((graph,))
        results = run_natively(routine, given, wanted, count, torch.get_num_threads(), weights)
        shaped = zip(results, graph.outputs, strict=True)
        return [torch.from_numpy(rows.reshape(-1, *node.shape)) for rows, node in shaped]


class _Passes(Function):
    @staticmethod
    def forward(context: Any, compiled: Compiled, *arguments: Tensor) -> tuple[Tensor, ...]:
        outputs = compiled.forward(arguments)
        context.compiled = compiled
        context.save_for_backward(*arguments, *outputs)
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *flows: Tensor) -> tuple[Tensor | None, ...]:
        saved, wanted = context.saved_tensors, context.needs_input_grad[1:]
        arguments, outputs = saved[: len(wanted)], saved[len(wanted) :]
        return None, *context.compiled.backward(arguments, wanted, outputs, flows)
