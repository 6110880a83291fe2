"""Runs and traces a user's module without leaving a mark on it or on the process."""

from __future__ import annotations

import copy
import io
import logging
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import numpy as np
import torch
from torch import nn


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Inside, the module is in eval mode and holds float32 copies of its tensors on the CPU.

    A deep copy would not do: it fails on `weight_norm` and on saved activations, and a lambda
    in the copy still calls the original's layers.
    """
    originals = {layer: vars(layer) for layer in module.modules()}
    # A float32 module keeps the tensors that it holds in higher precision on purpose.
    convert = all(weight.dtype != torch.float32 for weight in module.parameters())
    tensors: dict[int, torch.Tensor] = {}

    def copied(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            dtype = torch.float32 if convert and value.is_floating_point() else value.dtype
            tensor = value.detach().to("cpu", dtype, copy=True)
            if isinstance(value, nn.Parameter):
                tensor = nn.Parameter(tensor, value.requires_grad)
            return tensors.setdefault(id(value), tensor)  # tied weights stay tied
        if isinstance(value, dict):
            result = copy.copy(value)
            result.update({key: copied(item) for key, item in value.items()})
            return result
        if type(value) in (list, tuple, set):
            return type(value)(map(copied, value))
        return value.copy() if isinstance(value, np.ndarray) else value

    try:
        with torch.inference_mode(False):  # its tensors cannot be traced
            for layer, state in originals.items():
                object.__setattr__(layer, "__dict__", copied(state))
            module.eval()
            yield
    finally:
        for layer, state in originals.items():
            object.__setattr__(layer, "__dict__", state)


@contextmanager
def unobtrusive() -> Iterator[None]:
    """Drops all that is printed, logged or warned, and puts the random generators back."""
    muted, python_state, numpy_state = (
        logging.root.manager.disable,
        random.getstate(),
        np.random.get_state(),
    )
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            torch.random.fork_rng(devices=[]),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(muted)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
