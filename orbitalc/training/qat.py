"""Quantization-aware training with learned steps, on the `torch.fx` view."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from orbitalc.analysis.logits import logits_graph
from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.graph import Constant, Graph
from orbitalc.ops import Quantize
from orbitalc.ops.quantization import HIGHEST, LOWEST, fake_quantized, grid_of, reads_int8
from orbitalc.training.augmentation import Augmenter
from orbitalc.training.constants import with_constants
from orbitalc.training.examples import Examples
from orbitalc.training.loop import Lesson, all_logits, clean_judge
from orbitalc.training.network import Network
from orbitalc.training.objectives import cross_entropy, divergence
from orbitalc.training.recipes import Recipe
from orbitalc.training.recovery import paced_by_size
from orbitalc.training.survey import is_phase_locked

with needs_train_extra():
    import torch
    from torch import Tensor, nn

# Relative to each weight's size. Rounding has moved a weight by less than 1% of that.
_RATE = 3e-4
# TRADES must move the weights much further. Steps keep their rate, or they would wander.
_WEIGHT_PACES = {"clean": 1, "trades": 10}
_FEWEST_STEPS, _FEWEST_EPOCHS = 100, 10
_STEP_PACE = 40.0  # how many times faster than a weight a step moves


class QuantizedNetwork(Network):
    """Learns the logarithm of each step, and float weights that every pass rounds to their grid."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        tensors = (*self.module.named_parameters(), *self.module.named_buffers())
        in_order = sorted(self.fast.constants, key=lambda constant: constant.role != "weight")
        self._tensors = dict(zip(in_order, tensors, strict=True))
        nodes = logits_graph(graph).nodes
        self._of_activations = [x.constants[0] for x in nodes if isinstance(x.op, Quantize)]
        steps = {step: step.array for step in self._of_activations}
        for weight in (node.constants[0] for node in nodes if reads_int8(node)):
            grid = grid_of(weight.array)
            assert grid is not None, "calibration comes first"
            steps[weight] = grid.reshape(-1, *[1] * (len(weight.shape) - 1))
        logarithms = (
            torch.tensor(x, device=self.device).log() / _STEP_PACE for x in steps.values()
        )
        self.logarithms = nn.ParameterList(logarithms)
        self._learned = dict(zip(steps, self.logarithms, strict=True))
        # The loop optimizes whatever is in `weights`, at the plain rate if the graph lacks its key.
        self.weights |= {Constant(np.empty(0)): parameter for parameter in self.logarithms}

    def _quantized(self) -> dict[Constant, Tensor]:
        """Each activation's step, and each weight on its grid."""
        steps = {constant: (_STEP_PACE * x).exp() for constant, x in self._learned.items()}
        return {
            constant: step
            if constant in self._of_activations
            else fake_quantized(self._tensors[constant][1], step, LOWEST, HIGHEST)
            for constant, step in steps.items()
        }

    def forward(self, trials: Tensor) -> Tensor:
        named = {self._tensors[constant][0]: x for constant, x in self._quantized().items()}
        logits: Tensor = torch.func.functional_call(self.module, named, trials.to(self.device))
        return logits.cpu()

    def trained_graph(self) -> Graph:
        graph = super().trained_graph()
        present = dict(zip(self.source.constants, graph.constants, strict=True))
        new = {
            present[constant]: constant.holding(value.detach().cpu().numpy())
            for constant, value in self._quantized().items()
        }
        return with_constants(graph, new)


def qat_lesson(
    graph: Graph, teacher_graph: Graph, fitting: Examples, recipe: Recipe, method: str, seed: int
) -> Lesson:
    """An adaptive recipe learns the float model's answers. Labels would draw it away from them."""
    if not recipe.adaptive:
        objective = cross_entropy(recipe.recovery.smoothing)
        return Lesson(recipe.recovery, objective, network=QuantizedNetwork)
    teacher, random = Network(teacher_graph), np.random.default_rng([seed, 5])

    def unlikeness(logits: Tensor, trials: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = teacher(trials)
        return divergence(wanted, logits)

    answers_to = functools.cache(functools.partial(all_logits, teacher))

    def judge(network: Network, examples: Examples) -> tuple[float, float]:
        ours, wanted = all_logits(network, examples), answers_to(examples)
        right = ours.argmax(1).numpy() == examples.labels
        return float(divergence(wanted, ours)), float(right.mean())

    schedule = replace(recipe.recovery, fewest_steps=_FEWEST_STEPS, fewest_epochs=_FEWEST_EPOCHS)
    sizes, pace = paced_by_size(graph), _WEIGHT_PACES[method]
    return Lesson(
        replace(schedule, learning_rate=_RATE),
        unlikeness,
        Augmenter(fitting, is_phase_locked(fitting, random), random),
        {weight: replace(how, pace=pace * how.pace) for weight, how in sizes.items()},
        judge if method == "clean" else clean_judge,
        network=QuantizedNetwork,
    )
