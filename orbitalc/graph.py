"""The one graph: immutable nodes that describe what happens to a single trial.

Shapes carry no batch axis, so no pass can mix trials, and every back end is free to batch in its
own way. A node infers its shape when it is made, so a stale shape cannot exist.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from orbitalc.ops.base import Op

Array = NDArray[Any]
Shape = tuple[int, ...]
FLOAT32 = np.dtype(np.float32)

# A weight is learned by gradient descent, a statistic is a running average, the rest never change.
Role = Literal["weight", "statistic", "fixed"]


@dataclass(frozen=True, eq=False)
class Constant:
    array: Array = field(repr=False)
    name: str = "constant"
    role: Role = "weight"

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def holding(self, array: Array) -> Constant:
        """The same name, role and type around other values."""
        return replace(self, array=np.asarray(array, self.dtype, order="C"))


@dataclass(frozen=True, eq=False)
class Node:
    """An operator applied to its inputs, and also the tensor that results."""

    op: Op
    inputs: tuple[Value, ...] = field(repr=False)
    name: str
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sources(self) -> tuple[Node, ...]:
        """The inputs that depend on the trial."""
        return tuple(value for value in self.inputs if isinstance(value, Node))

    @property
    def source(self) -> Node:
        return self.sources[0]

    @property
    def constants(self) -> tuple[Constant, ...]:
        return tuple(value for value in self.inputs if isinstance(value, Constant))

    def on(self, *inputs: Value) -> Node:
        """This node's operator and name, applied to other inputs."""
        return self if inputs == self.inputs else self.op(*inputs, name=self.name)


Value = Node | Constant


@dataclass(frozen=True)
class Port:
    """An input or output as the model's file declares it. `batch` is a size or a symbol."""

    name: str
    batch: int | str = "batch"
    dtype: np.dtype[Any] = FLOAT32


# A rule gets a node and a test for "has one user", and returns a replacement or None.
Private = Callable[[Node], bool]
Rule = Callable[[Node, Private], Node | None]


@dataclass(frozen=True, eq=False)
class Graph:
    input: Node
    outputs: tuple[Node, ...]
    input_port: Port
    output_ports: tuple[Port, ...]
    metadata: Mapping[str, str] = field(default_factory=dict)
    # What a gradient or an attack needs for each trial besides `input`. A model has none.
    side_inputs: tuple[Node, ...] = ()

    @classmethod
    def between(cls, source: Node, *outputs: Node) -> Graph:
        """A graph with default names for its input and outputs."""
        ports = tuple(Port(f"output{index or ''}") for index in range(len(outputs)))
        return cls(source, outputs, Port("input"), ports)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input, *self.side_inputs)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node that an output needs, after the nodes it reads. Inputs are left out."""
        return tuple(ancestors(self.outputs, self.inputs))

    @cached_property
    def constants(self) -> tuple[Constant, ...]:
        return tuple(dict.fromkeys(value for node in self.nodes for value in node.constants))

    @cached_property
    def users(self) -> Mapping[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in (*self.inputs, *self.nodes)}
        for node in self.nodes:
            for source in dict.fromkeys(node.sources):
                users[source].append(node)
        return users

    @cached_property
    def names(self) -> Mapping[Value, str]:
        """A distinct name for every node and constant."""
        namer = Namer(port.name for port in (self.input_port, *self.output_ports))
        values: tuple[Value, ...] = (*self.side_inputs, *self.constants, *self.nodes)
        return {self.input: self.input_port.name} | {value: namer(value.name) for value in values}

    def is_private(self, node: Node) -> bool:
        """Whether exactly one node reads this one, and the caller does not."""
        return len(self.users[node]) == 1 and node not in self.outputs

    def applied_to(self, x: Node) -> tuple[Node, ...]:
        """The outputs, computed from `x` in place of the input."""
        built: dict[Value, Node] = {self.input: x}
        for node in self.nodes:
            built[node] = node.on(*(built.get(value, value) for value in node.inputs))
        return tuple(built[node] for node in self.outputs)

    def map(self, build: Callable[[Node, tuple[Value, ...]], Node]) -> Graph:
        """Rebuilds the graph in order. `build` gets each old node and its new inputs."""
        built: dict[Value, Node] = {node: node for node in self.inputs}
        for node in self.nodes:
            built[node] = build(node, tuple(built.get(value, value) for value in node.inputs))
        outputs = tuple(built[node] for node in self.outputs)
        return self if outputs == self.outputs else replace(self, outputs=outputs)

    def rewrite(self, rules: Sequence[Rule]) -> Graph:
        """Applies the rules until none fires. Returns this same graph if none does."""
        graph = self
        for _ in range(2 * len(self.nodes) + 16):
            swept = _Sweep(graph, rules).run()
            if swept is graph:
                return graph
            graph = swept
        raise RuntimeError(f"these rules do not settle: {[rule.__name__ for rule in rules]}")


class _Sweep:
    """One pass of rules over a graph, with use counts that stay true while it is edited."""

    def __init__(self, graph: Graph, rules: Sequence[Rule]) -> None:
        self.graph, self.rules = graph, rules
        self.uses: Counter[Node] = Counter()

    def run(self) -> Graph:
        for node in self.graph.inputs:
            self.uses[node] = len(self.graph.users[node]) + 1
        return self.graph.map(self._visit)

    def _visit(self, old: Node, inputs: tuple[Value, ...]) -> Node:
        node = old.on(*inputs)
        count = self.uses[node] = len(self.graph.users[old]) + (old in self.graph.outputs)
        while (better := self._first_match(node)) is not None:
            if better.shape != node.shape:
                raise RuntimeError(f"a rule changed the shape of {node} to {better.shape}")
            for fresh in ancestors([better], self.uses):
                self.uses.update(set(fresh.sources))
            self.uses[better] += count
            self._release(node, count)
            node = better
        return node

    def _first_match(self, node: Node) -> Node | None:
        results = (rule(node, lambda source: self.uses[source] == 1) for rule in self.rules)
        return next((result for result in results if result is not None), None)

    def _release(self, node: Node, count: int) -> None:
        self.uses[node] -= count
        if not self.uses[node]:
            for source in set(node.sources):
                self._release(source, 1)


def ancestors(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The roots and all they depend on, sources first, stopping at `known` nodes."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            order[node] = None
        elif node not in order and node not in known:
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(node.sources))
    return list(order)


class Namer:
    """Hands out each name once, numbering the repeats."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def __call__(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name
