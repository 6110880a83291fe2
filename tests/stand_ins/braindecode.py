"""braindecode's EEGNet, with what makes it hard to export: einops layers and a max-norm."""

import sys
from importlib.util import find_spec

from einops.layers.torch import Rearrange
from torch import nn
from torch.nn.utils import parametrize


class MaxNorm(nn.Module):
    def forward(self, weight):
        return weight.renorm(2, 0, 1.0)


class EEGNet(nn.Sequential):
    def __init__(self, n_chans, n_outputs, n_times):
        spatial = nn.Conv2d(8, 16, (n_chans, 1), groups=8, bias=False)
        super().__init__(
            Rearrange("batch electrode time -> batch 1 electrode time"),
            nn.Conv2d(1, 8, (1, 64), padding=(0, 32), bias=False),
            nn.BatchNorm2d(8),
            parametrize.register_parametrization(spatial, "weight", MaxNorm()),
            nn.BatchNorm2d(16),
            nn.ELU(),
            nn.AvgPool2d((1, 32)),
            nn.Dropout(0.25),
            nn.Conv2d(16, n_outputs, (1, (n_times + 1) // 32)),
            Rearrange("batch output 1 1 -> batch output"),
        )


def stand_in(patch):
    """Leaves the real package in place, where it is installed."""
    if not find_spec("braindecode"):
        for name in ("braindecode", "braindecode.models"):
            patch.setitem(sys.modules, name, sys.modules[__name__])
