"""The one training loop."""

from __future__ import annotations

from collections.abc import Mapping

from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.frontend.torch_view import to_module, with_trained_weights
from orbitalc.graph import Constant, Graph
from orbitalc.training.examples import Examples
from orbitalc.training.history import Epoch, History, Progress
from orbitalc.training.recipes import Schedule

with needs_train_extra():
    import torch


def fit(
    graph: Graph,
    fitting: Examples,
    schedule: Schedule,
    max_norms: Mapping[Constant, float],
    seed: int,
    progress: Progress | None,
) -> tuple[Graph, History]:
    module, epochs = to_module(graph).train(), []
    optimizer = torch.optim.Adam(module.parameters(), schedule.learning_rate)
    trials, labels = torch.from_numpy(fitting.trials), torch.from_numpy(fitting.labels)
    total = schedule.epochs_for(len(fitting))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        for number in range(1, total + 1):
            for batch in torch.randperm(len(fitting)).split(schedule.batch):
                logits = module(trials[batch]).flatten(1)
                loss = torch.nn.functional.cross_entropy(logits, labels[batch])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            epochs.append(Epoch(number, total, loss.item()))
            if progress:
                progress(epochs[-1])
    return with_trained_weights(graph, module), History(tuple(epochs), total)
