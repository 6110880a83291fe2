"""Turns a PyTorch module or a .pt2 file into an ONNX model that keeps BatchNorm and Dropout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from orbitalc.equivalence import compare, file_model, tolerance_of
from orbitalc.errors import InputError, ModelError, OrbitalcError
from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.graph import Array
from orbitalc.ops.base import require

with needs_train_extra():
    import onnxscript  # noqa: F401  (the exporter imports it too late for a clear message)
    import torch
    from torch import nn
    from torch.overrides import TorchFunctionMode
    from torch.utils._pytree import tree_leaves

    from orbitalc.frontend.torch_archive import ArchivedProgram
    from orbitalc.frontend.torch_folding import fold
    from orbitalc.frontend.torch_isolation import borrowed, unobtrusive
    from orbitalc.frontend.torch_onnx import translate
    from orbitalc.frontend.torch_sizes import check_sizes

_CHECKED_TRIALS = 3


def export_module(module: nn.Module, example_input: Any) -> onnx.ModelProto:
    """What the module computes in eval mode, checked against it. The module is left as it was.

    `example_input` is a batch of any size, as a tensor or a NumPy array.
    """
    if not isinstance(module, nn.Module):
        # skorch's classifiers, and so braindecode's, keep their module there.
        remedy = "pass its .module_" if hasattr(module, "module_") else "pass one, or an ONNX file"
        raise InputError(
            f"the model must be a torch.nn.Module, not {type(module).__name__}; {remedy}"
        )
    require(
        not any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()),
        "TorchScript is not supported; pass the module that it was made from",
    )
    require(
        not any(nn.parameter.is_lazy(x) or x.is_meta for x in module.parameters()),
        "the module's weights have no values yet; load them, or run a lazy module once",
    )
    example = _as_batch(example_input)
    with unobtrusive(), borrowed(module):
        for layer in module.modules():
            # ONNX has no cumulative average, and the exporter would freeze the statistics.
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.momentum is None:
                layer.momentum = 0.1
        return _export(module, example[0], sorted({1, 2, len(example)}), {})


def read_pt2(path: Path) -> onnx.ModelProto:
    """The program that `torch.export.save` wrote. No code from the file is run."""
    with unobtrusive():
        program = ArchivedProgram(path)
        trial = np.zeros(program.trial_shape, np.float32)
        with borrowed(program):
            check_sizes(program, (program.batch_sizes[-1], *program.trial_shape))
            return _export(program, trial, program.batch_sizes, program.names)


def _as_batch(example: Any) -> Array:
    if isinstance(example, tuple | list) and len(example) == 1 and hasattr(example[0], "shape"):
        (example,) = example  # as torch.export takes it
    if isinstance(example, torch.Tensor):
        example = example.detach().cpu()
        example = (example.float() if example.is_floating_point() else example).numpy()
    if not isinstance(example, np.ndarray):
        kind = type(example).__name__
        raise InputError(
            f"example_input must be one tensor or NumPy array of trials, not {kind}; "
            "give a batch such as example_input=torch.zeros(1, n_chans, n_times)"
        )
    if example.dtype.kind != "f":
        raise InputError(f"example_input holds {example.dtype}, not floating point")
    if example.ndim < 2 or not example.size:
        raise InputError(f"example_input has shape {example.shape}; it must be a batch of trials")
    return example


def _export(
    module: nn.Module, example: Array, batch_sizes: Sequence[int], names: Mapping[str, str]
) -> onnx.ModelProto:
    # Noise joins the example, which is often all zeros.
    shape = (max(batch_sizes) + _CHECKED_TRIALS, *example.shape)
    trials = np.random.default_rng(0).standard_normal(shape, np.float32)
    trials[1] = example
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        batch = _smallest_batch(module, trials, batch_sizes)
        _require_independent_trials(module, trials, max(batch, 2))
        batches = [trials[start : start + batch] for start in range(0, _CHECKED_TRIALS, batch)]
        results = [_run(module, some) for some in batches]
        model = _to_onnx(module, torch.tensor(batches[0]), names)
    expected = [np.concatenate(parts) for parts in zip(*results, strict=True)]
    comparison = compare(expected, file_model(model), np.concatenate(batches), tolerance_of(model))
    comparison.require("the model that PyTorch exported")
    return model


def _run(module: nn.Module, trials: Array) -> list[Array]:
    with _explained(f"the model fails on an input of shape {trials.shape}, batch axis first"):
        result = module(torch.tensor(trials))
    outputs = [x.detach().numpy().copy() for x in tree_leaves(result) if torch.is_tensor(x)]
    require(outputs, f"the model must return tensors, not {type(result).__name__}")
    for output in outputs:
        require(output.dtype.kind == "f", f"the model returns {output.dtype}, not floating point")
        require(
            output.shape[:1] == trials.shape[:1],
            f"the model turns shape {trials.shape} into {output.shape}; "
            "both must have the batch on their first axis",
        )
    return outputs


def _smallest_batch(module: nn.Module, trials: Array, sizes: Sequence[int]) -> int:
    """One trial is enough, unless the model calls `squeeze()` or has its batch size built in."""
    for size in sizes[:-1]:
        with suppress(ModelError):
            _run(module, trials[:size])
            return size
    _run(module, trials[: sizes[-1]])
    return sizes[-1]


def _require_independent_trials(module: nn.Module, trials: Array, batch: int) -> None:
    """Traced on one trial, a model that mixes them would become another model without a sign."""
    try:
        before = _run(module, trials[:batch])
    except ModelError:  # it only takes one trial at a time
        return
    after = _run(module, trials[[0, *range(2, batch + 1)]])
    require(
        all(np.allclose(a[0], b[0], 1e-6, 0, True) for a, b in zip(before, after, strict=True)),
        "the model's output for a trial depends on chance or on other trials; "
        "look for dropout or batch normalization that stays in training mode",
    )


def _to_onnx(module: nn.Module, batch: torch.Tensor, names: Mapping[str, str]) -> onnx.ModelProto:
    with _explained("torch.export cannot trace the model"):
        with _TraceableData():
            program = torch.export.export(module, (batch,), strict=False)
        folded, origins = fold(program, names)
        program = torch.export.export(folded, (batch,), strict=False)
    with _explained("PyTorch cannot translate the model to ONNX"):
        return translate(program, origins)


class _TraceableData(TorchFunctionMode):
    """Respells `weight.data`, which tracing cannot follow and in-place max-norm often uses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is not torch.Tensor.data:
            return func(*args, **(kwargs or {}))
        tensor, *assigned = args
        return tensor.detach().copy_(*assigned) if assigned else tensor.detach()


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    """A user's `forward` can raise anything, and PyTorch wraps it in pages of advice."""
    try:
        yield
    except OrbitalcError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:300] or type(cause).__name__
        raise ModelError(f"{failure}: {reason}") from error
