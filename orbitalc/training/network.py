"""A classifier's graph as a fast PyTorch module that gives logits."""

from __future__ import annotations

from orbitalc.analysis.logits import logits_graph
from orbitalc.devices import current_device
from orbitalc.frontend.torch_device import torch_device
from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.frontend.torch_view import to_module, with_trained_weights
from orbitalc.graph import Graph
from orbitalc.targets.cpu.toolchain import has_compiler
from orbitalc.training.chains import with_chains
from orbitalc.training.constants import with_constants
from orbitalc.training.reordering import with_quick_layers, with_spatial_first

with needs_train_extra():
    from torch import Tensor, nn


class Network(nn.Module):
    """It starts in eval mode. `weights` holds the parameter behind each of the graph's weights.

    It lives on the current device, and takes and gives tensors on the CPU.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        paired = with_spatial_first(logits_graph(graph))
        self.source = graph
        self.device = torch_device(current_device())
        native = self.device.type == "cpu" and has_compiler()
        self.fast = with_quick_layers(with_chains(paired) if native else paired)
        self.module = to_module(self.fast).to(self.device)
        weights = [constant for constant in self.fast.constants if constant.role == "weight"]
        self.weights = dict(zip(weights, self.module.parameters(), strict=True))
        self.eval()

    @property
    def state(self) -> list[Tensor]:
        """Every weight and running statistic, in an order that depends only on the graph."""
        return [*self.parameters(), *self.buffers()]

    def forward(self, trials: Tensor) -> Tensor:
        logits: Tensor = self.module(trials.to(self.device))
        return logits.cpu()

    def trained_graph(self) -> Graph:
        """The original graph, layer for layer, with the present weights and statistics."""
        trained = with_trained_weights(self.fast, self.module).constants
        return with_constants(self.source, dict(zip(self.fast.constants, trained, strict=True)))
