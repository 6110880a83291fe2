"""What training minimizes. An objective takes the network, a batch and its labels."""

from __future__ import annotations

from collections.abc import Callable

from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.graph import Graph
from orbitalc.training.network import Network

with needs_train_extra():
    import torch
    from torch import Tensor
    from torch.nn import functional

Objective = Callable[[Network, Tensor, Tensor], Tensor]

_TEMPERATURE, _LABEL_WEIGHT = 2.0, 0.5


def cross_entropy(smoothing: float = 0.0) -> Objective:
    def loss(network: Network, trials: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(network(trials), labels, label_smoothing=smoothing)

    return loss


def distillation(teacher_graph: Graph, smoothing: float) -> Objective:
    """Follows the teacher's softened answers, and the labels with less weight."""
    teacher = Network(teacher_graph)

    def loss(network: Network, trials: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = (teacher(trials) / _TEMPERATURE).log_softmax(1)
        logits = network(trials)
        given = (logits / _TEMPERATURE).log_softmax(1)
        gap = functional.kl_div(given, wanted, reduction="batchmean", log_target=True)
        mistakes = functional.cross_entropy(logits, labels, label_smoothing=smoothing)
        return _TEMPERATURE**2 * gap + _LABEL_WEIGHT * mistakes

    return loss
