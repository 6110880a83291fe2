"""Runs a program on shapes alone, to refuse a huge tensor before it is made."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from orbitalc.errors import ModelError
from orbitalc.frontend.limits import MAX_ELEMENTS, check_size
from orbitalc.graph import Shape


def check_sizes(program: nn.Module, batch_shape: Shape) -> None:
    try:
        with torch.no_grad(), FakeTensorMode(allow_non_fake_inputs=True), _Sized(batch_shape[0]):
            program(torch.zeros(batch_shape))
    except ModelError:
        raise
    except Exception:  # the run on real trials follows, and explains it better
        return


class _Sized(TorchFunctionMode):
    def __init__(self, batch: int) -> None:
        super().__init__()
        self._batch = batch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if math.prod(tensor.shape) > self._batch * MAX_ELEMENTS:
                check_size(tuple(tensor.shape))
        return result
