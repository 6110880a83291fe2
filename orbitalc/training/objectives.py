"""What training minimizes. An objective takes a batch's logits, its trials and their labels."""

from __future__ import annotations

from collections.abc import Callable

from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.graph import Graph
from orbitalc.training.network import Network

with needs_train_extra():
    import torch
    from torch import Tensor
    from torch.nn import functional

Objective = Callable[[Tensor, Tensor, Tensor], Tensor]

_TEMPERATURE, _LABEL_WEIGHT = 2.0, 0.1


def divergence(wanted: Tensor, given: Tensor) -> Tensor:
    """The mean KL divergence between two batches of logits.

    Probabilities stay logarithms: one that underflowed to 0 would make the gradient NaN.
    """
    logarithms = given.log_softmax(1), wanted.log_softmax(1)
    return functional.kl_div(*logarithms, reduction="batchmean", log_target=True)


def cross_entropy(smoothing: float = 0.0) -> Objective:
    def loss(logits: Tensor, trials: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits, labels, label_smoothing=smoothing)

    return loss


def distillation(teacher_graph: Graph, smoothing: float) -> Objective:
    """Follows the teacher's softened answers, and the labels with less weight."""
    teacher, mistakes = Network(teacher_graph), cross_entropy(smoothing)

    def loss(logits: Tensor, trials: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = teacher(trials)
        gap = divergence(wanted / _TEMPERATURE, logits / _TEMPERATURE)
        return _TEMPERATURE**2 * gap + _LABEL_WEIGHT * mistakes(logits, trials, labels)

    return loss
