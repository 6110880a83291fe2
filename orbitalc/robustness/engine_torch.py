"""Runs a routine on the torch.fx view, in batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from orbitalc.frontend.torch_device import exactly, torch_device
from orbitalc.frontend.torch_extra import needs_train_extra
from orbitalc.frontend.torch_view import to_module
from orbitalc.graph import Array, Graph
from orbitalc.routine import DONE, Routine, input_names, output_names

with needs_train_extra():
    import torch
    from torch import Tensor

# For all tensors of a batch together. A CPU wants them in its cache, and a GPU wants many trials.
_CPU_FLOATS, _GPU_FLOATS = 2**23, 2**28


def run_in_torch(
    routine: Routine, given: Mapping[str, Array], wanted: Sequence[str], count: int, device: str
) -> list[Array]:
    modules = {graph: to_module(graph).to(torch_device(device)) for graph in routine.graphs}

    def run(graphs: Sequence[Graph], values: dict[str, Tensor]) -> None:
        for graph in graphs:
            inputs = zip(input_names(graph), graph.inputs, strict=True)
            outputs = modules[graph](*(values[name].reshape(-1, *x.shape) for name, x in inputs))
            outputs = outputs if isinstance(outputs, tuple) else [outputs]
            values.update(zip(output_names(graph), outputs, strict=True))

    sizes = routine.sizes
    results = {name: np.empty((count, sizes[name]), np.float32) for name in wanted}

    def keep(rows: Tensor, which: Tensor | slice, values: Mapping[str, Tensor]) -> None:
        for name, result in results.items():
            flat = values[name][which].reshape(-1, sizes[name])
            result[rows[which].cpu().numpy()] = flat.cpu().numpy()

    floats = sum(node.size for graph in routine.graphs for node in (*graph.inputs, *graph.nodes))
    batch = max((_CPU_FLOATS if device == "cpu" else _GPU_FLOATS) // floats, 1)
    with torch.no_grad(), exactly():
        for rows in torch.arange(count, device=device).split(batch):
            chosen = rows.cpu().numpy()
            values = {
                name: torch.from_numpy(array[chosen % len(array)]).to(device)
                for name, array in given.items()
            }
            run(routine.start, values)
            for _ in range(routine.repeats):
                run(routine.body, values)
                if DONE in values and (done := values[DONE].flatten() > 0).any():
                    keep(rows, done, values)
                    rows, values = rows[~done], {name: x[~done] for name, x in values.items()}
                    if not len(rows):
                        break
            keep(rows, slice(None), values)
    return [results[name] for name in wanted]
