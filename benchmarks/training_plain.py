"""EEGNet and ShallowConvNet in plain PyTorch: the baseline for speed, accuracy and gradients."""

from __future__ import annotations

import copy
from collections import OrderedDict

import torch
from torch import Tensor, nn

from orbitalc.graph import Graph
from orbitalc.training.recipes import Trades

_MAX_NORMS = {
    "eegnet": {"spatial": 1.0, "classifier": 0.25},
    "shallow": {"temporal": 2.0, "spatial": 2.0, "classifier": 0.5},
}


class _Square(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * x


class _Log(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(min=1e-6).log()


def _eegnet(electrodes: int, samples: int, classes: int) -> OrderedDict[str, nn.Module]:
    return OrderedDict(
        pad=nn.ZeroPad2d((31, 32, 0, 0)),
        temporal=nn.Conv2d(1, 8, (1, 64), bias=False),
        temporal_norm=nn.BatchNorm2d(8),
        spatial=nn.Conv2d(8, 16, (electrodes, 1), groups=8, bias=False),
        spatial_norm=nn.BatchNorm2d(16),
        block=nn.Sequential(nn.ELU(), nn.AvgPool2d((1, 4)), nn.Dropout(0.25)),
        second_pad=nn.ZeroPad2d((7, 8, 0, 0)),
        depthwise=nn.Conv2d(16, 16, (1, 16), groups=16, bias=False),
        pointwise=nn.Conv2d(16, 16, 1, bias=False),
        pointwise_norm=nn.BatchNorm2d(16),
        head=nn.Sequential(nn.ELU(), nn.AvgPool2d((1, 8)), nn.Dropout(0.25), nn.Flatten()),
        classifier=nn.Linear(16 * (samples // 32), classes),
    )


def _shallow(electrodes: int, samples: int, classes: int) -> OrderedDict[str, nn.Module]:
    return OrderedDict(
        temporal=nn.Conv2d(1, 40, (1, 25), bias=False),
        spatial=nn.Conv2d(40, 40, (electrodes, 1), bias=False),
        spatial_norm=nn.BatchNorm2d(40),
        power=nn.Sequential(_Square(), nn.AvgPool2d((1, 75), (1, 15)), _Log()),
        head=nn.Sequential(nn.Dropout(0.5), nn.Flatten()),
        classifier=nn.Linear(40 * ((samples - 99) // 15 + 1), classes),
    )


def _divergence(wanted: Tensor, given: Tensor) -> Tensor:
    return (wanted.softmax(1) * (wanted.log_softmax(1) - given.log_softmax(1))).sum(1).mean()


class PlainModel:
    """Starts from the weights of a published architecture's graph. Trains as the paper does."""

    def __init__(self, architecture: str, graph: Graph, channels_last: bool = True) -> None:
        layers = {"eegnet": _eegnet, "shallow": _shallow}[architecture]
        electrodes, samples = graph.input.shape
        self.module = nn.Sequential(layers(electrodes, samples, graph.outputs[0].size))
        weights = {constant.name: torch.tensor(constant.array) for constant in graph.constants}
        self.module.load_state_dict(weights)
        if channels_last:
            self.module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.max_norms = _MAX_NORMS[architecture]
        self.optimizer = torch.optim.Adam(self.module.parameters(), 1e-3)

    def step(self, trials: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.module.train()(trials[:, None]), labels).backward()
        self.optimizer.step()
        with torch.no_grad():
            for layer, limit in self.max_norms.items():
                self.module.get_parameter(f"{layer}.weight").renorm_(2, 0, limit)

    def trades_step(self, trials: Tensor, labels: Tensor, trades: Trades, eps: float) -> None:
        """The authors' loop, without its clamp to [0, 1] and with one clean pass fewer."""
        wanted, x = self.logits(trials), trials[:, None]
        points = x + 0.2 * eps * torch.randn_like(x)
        for _ in range(trades.steps):
            gap = _divergence(wanted, self.module(points.requires_grad_()))
            (gradient,) = torch.autograd.grad(gap, points)
            points = points.detach() + trades.step_share * eps * gradient.sign()
            points = points.clamp(x - eps, x + eps)
        self.optimizer.zero_grad()
        logits = self.module.train()(x)
        gap = _divergence(logits, self.module(points))
        (nn.functional.cross_entropy(logits, labels) + trades.beta * gap).backward()
        self.optimizer.step()

    def logits(self, trials: Tensor) -> Tensor:
        with torch.no_grad():
            logits: Tensor = self.module.eval()(trials[:, None])
        return logits

    def fit(self, trials: Tensor, labels: Tensor, validates: Tensor, epochs: int) -> None:
        """Ends with the weights of the epoch with the lowest validation loss."""
        rows, lowest, best = (~validates).nonzero()[:, 0], torch.inf, self.module
        for _ in range(epochs):
            for batch in rows[torch.randperm(len(rows))].split(64):
                self.step(trials[batch], labels[batch])
            loss = nn.functional.cross_entropy(self.logits(trials[validates]), labels[validates])
            if loss < lowest:
                lowest, best = float(loss), copy.deepcopy(self.module)
        self.module = best
