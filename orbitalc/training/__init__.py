"""Trains decoders and recovers pruned ones. It works on arrays and graphs only.

Importing this package does not import torch. Running gradient descent does.
"""

from orbitalc.training.architectures import ARCHITECTURES
from orbitalc.training.decoder import TrainedDecoder, train_decoder
from orbitalc.training.history import Epoch, History, Progress
from orbitalc.training.recipes import RECIPES, Recipe, get_recipe
from orbitalc.training.recovery import METHODS, Recovery, prune_and_recover

__all__ = [
    "ARCHITECTURES",
    "METHODS",
    "RECIPES",
    "Epoch",
    "History",
    "Progress",
    "Recipe",
    "Recovery",
    "TrainedDecoder",
    "get_recipe",
    "prune_and_recover",
    "train_decoder",
]
