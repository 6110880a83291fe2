"""The one training loop. Training and every kind of recovery differ only in their `Lesson`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from orbitalc.devices import current_device
from orbitalc.errors import InputError
from orbitalc.frontend.torch_device import exactly, seeded
from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.graph import Array, Constant, Graph
from orbitalc.training.adam import Adam
from orbitalc.training.examples import Examples
from orbitalc.training.history import Epoch, History, Progress
from orbitalc.training.layers import Handling, Loan
from orbitalc.training.network import Network
from orbitalc.training.objectives import Objective
from orbitalc.training.recipes import Schedule

with needs_train_extra():
    import torch
    from torch import Tensor

_VALIDATION_BATCH = 32
_ADAM_EPSILON = 1e-8

# Gives the loss that chooses the epoch to keep, and an accuracy to show.
Judge = Callable[[Network, Examples], tuple[float, float]]
# A further term of the loss, from the network, a batch and its logits.
Penalty = Callable[[Network, Tensor, Tensor], Tensor]


def all_logits(network: Network, examples: Examples) -> Tensor:
    with torch.no_grad():
        batches = torch.from_numpy(examples.trials).split(_VALIDATION_BATCH)
        return torch.cat([network(batch) for batch in batches])


def clean_judge(network: Network, examples: Examples) -> tuple[float, float]:
    logits, labels = all_logits(network, examples), torch.from_numpy(examples.labels)
    right = int((logits.argmax(1) == labels).sum())
    return float(torch.nn.functional.cross_entropy(logits, labels)), right / len(labels)


@dataclass(frozen=True)
class Lesson:
    """`augment` makes a batch from row numbers of the fitting trials, keeping their labels."""

    schedule: Schedule
    objective: Objective
    augment: Callable[[Array], Array] | None = None
    handling: Mapping[Constant, Handling] = field(default_factory=dict)
    judge: Judge = clean_judge
    penalty: Penalty | None = None
    network: type[Network] = Network


class _Borrower:
    """Gives the optimizer `shares` of a loan's kernels, and adds each step of them to a weight."""

    def __init__(self, weight: Tensor, loan: Loan) -> None:
        self.weight, self.kernels = weight, weight.new_tensor(loan.kernels)
        self.paces = weight.new_tensor(loan.paces)[:, None]
        self.shares = weight.new_zeros(len(weight), len(self.kernels))

    def take_gradient(self) -> None:
        if self.weight.grad is not None:
            self.shares.grad = self.paces * self.weight.grad.flatten(1) @ self.kernels.T

    def settle(self) -> None:
        self.weight.add_((self.paces * self.shares @ self.kernels).view_as(self.weight))
        self.shares.zero_()


class Stepper:
    """A network, its optimizer and the running average of its weights."""

    def __init__(self, graph: Graph, lesson: Lesson, total_steps: int) -> None:
        self.lesson, self.total_steps, self.steps = lesson, total_steps, 0
        self.network = lesson.network(graph)
        self.result = lesson.network(graph) if lesson.schedule.averaged_share else self.network
        self.handling = {
            parameter: lesson.handling.get(constant, Handling())
            for constant, parameter in self.network.weights.items()
        }
        by_pace: dict[float, list[Tensor]] = {}
        for parameter, handling in self.handling.items():
            parameter.requires_grad_(handling.pace > 0)
            if handling.pace > 0:
                by_pace.setdefault(handling.pace, []).append(parameter)
        self.borrowers = [_Borrower(x, how.loan) for x, how in self.handling.items() if how.loan]
        for borrower in self.borrowers:
            by_pace.setdefault(1.0, []).append(borrower.shares)
        # A weight's gradient shrinks as its scale grows, and Adam's epsilon must not drown it.
        self.optimizers = {pace: Adam(some, _ADAM_EPSILON / pace) for pace, some in by_pace.items()}

    def step(self, trials: Tensor, labels: Tensor) -> float:
        schedule = self.lesson.schedule
        self.network.train(schedule.training_mode)
        logits = self.network(trials)
        loss = self.lesson.objective(logits, trials, labels)
        if self.lesson.penalty:
            loss = loss + self.lesson.penalty(self.network, trials, logits)
        loss.backward()
        for borrower in self.borrowers:
            borrower.take_gradient()
        for pace, optimizer in self.optimizers.items():
            optimizer.step(pace * schedule.rate_at(self.steps, self.total_steps))
        self.steps += 1
        with torch.no_grad():
            for borrower in self.borrowers:
                borrower.settle()
            for parameter, handling in self.handling.items():
                if handling.max_norm:
                    parameter.renorm_(2, 0, handling.max_norm)
            if self.result is not self.network:
                share = max(1 / self.steps, min(1 / schedule.averaged_share / self.total_steps, 1))
                for average, present in zip(self.result.state, self.network.state, strict=True):
                    average.lerp_(present, share)
        return loss.item()


def fit(
    graph: Graph,
    fitting: Examples,
    validation: Examples,
    lesson: Lesson,
    seed: int,
    progress: Progress | None = None,
) -> tuple[Graph, History]:
    """The graph after its best epoch, or after the last if there are no validation trials.

    The starting point counts as an epoch. Randomness comes from `seed` alone, and torch's global
    generator is left as it was found.
    """
    schedule, random = lesson.schedule, np.random.default_rng(seed)
    total, per_epoch = schedule.epochs_for(len(fitting)), schedule.batches_for(len(fitting))
    batch_of = lesson.augment or fitting.trials.__getitem__
    epochs: list[Epoch] = []
    # The caller may have switched gradients off.
    with (
        seeded(seed, current_device()),
        exactly(),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        stepper = Stepper(graph, lesson, total * per_epoch)
        best, kept = graph, 0
        lowest = lesson.judge(stepper.result, validation)[0] if validation else math.inf
        for number in range(1, total + 1):
            starts = np.arange(1, per_epoch) * schedule.batch
            losses = [
                stepper.step(torch.from_numpy(batch_of(rows)), torch.tensor(fitting.labels[rows]))
                for rows in np.split(random.permutation(len(fitting)), starts)
            ]
            if not np.isfinite(losses).all():
                raise InputError(
                    f"the loss is not finite in epoch {number}; check the scale of the trials"
                )
            verdict = lesson.judge(stepper.result.eval(), validation) if validation else ()
            epochs.append(Epoch(number, total, float(np.mean(losses)), *verdict))
            if progress:
                progress(epochs[-1])
            if not verdict:
                continue
            if verdict[0] < lowest:
                best, kept, lowest = stepper.result.trained_graph(), number, verdict[0]
            elif schedule.patience and number - kept >= schedule.patience:
                break
    if not validation:
        best, kept = stepper.result.trained_graph(), total
    return best, History(tuple(epochs), kept)
