"""Functions that attack a model and measure its robustness."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from orbitalc.api.arguments import PathLike
from orbitalc.data import Data, Reading
from orbitalc.data.batch import as_numpy, real_numbers
from orbitalc.errors import InputError
from orbitalc.graph import Array
from orbitalc.pipelines.adversarial import attack_arrays
from orbitalc.pipelines.artifact import Report
from orbitalc.pipelines.evaluation import EvaluationPlan, evaluate_decoder, radii_of
from orbitalc.pipelines.prediction import Decoder
from orbitalc.report.csv_table import check_replaceable, write_trials
from orbitalc.report.progress import status_bar
from orbitalc.robustness.attacks import DEFAULT_EPS, checked_eps, checked_seed
from orbitalc.robustness.naming import adversary
from orbitalc.waiting import quiet_without_progress


def attack(
    model: Any,
    X: Any,
    y: Any,
    method: Any = "pgd",
    eps: float = DEFAULT_EPS,
    steps: int | None = None,
    restarts: int | None = None,
    *,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    example_input: Any = None,
) -> Array:
    """For each trial, the most harmful point that the attack finds within `eps` of it.

    Parameters
    ----------
    model : path or torch.nn.Module
        An ONNX file, a `.pt2` file, an artifact, or a module.
    X : array or tensor
        Network inputs, as `preprocess` gives them. The result has the same shape.
    y : array or tensor
        For each trial, the number of the right output, its class name, or a one-hot row.
    method : str or TorchAttack
        `pgd`, `margin`, `apgd-ce`, `apgd-dlr`, `fab`, or an attack of torchattacks.
    eps : float
        The largest change of any sample, in the units of `X`.
    steps, restarts : int
        20 and 1 by default.
    seed : int
        The same seed gives the same points. No global generator is touched.
    threads : int
        The default is every core.
    device : str
        `cpu` runs compiled C, and `cuda` or `cuda:N` compiled CUDA. Any other runs through PyTorch.
    example_input : array or tensor
        A batch in the shape that the model takes, if `X` is not one.
    """
    counts = {"steps": steps, "restarts": restarts}
    chosen = adversary(method, **{name: n for name, n in counts.items() if n is not None})
    trials, eps, seed = real_numbers(X), checked_eps(eps), checked_seed(seed)
    if (labels := as_numpy(y)).ndim == 0 and len(trials) != 1:
        raise InputError("there is one label, so X must be one trial with a batch axis: X[None]")
    example = trials[:2].astype(np.float32) if example_input is None else example_input
    graph = Decoder.open(model, example, None).graph
    return attack_arrays(graph, trials, labels, chosen, eps, seed, threads, device)


@quiet_without_progress
def evaluate(
    model: Any,
    data: Data,
    *,
    eps: float | Iterable[float] = DEFAULT_EPS,
    all_attacks: bool = False,
    attacks: Sequence[Any] = (),
    split: str = "test",
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    output: PathLike | None = None,
    progress: bool = True,
    example_input: Any = None,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Report:
    """Clean accuracy, accuracy under each attack and under all, and certified accuracy.

    Parameters
    ----------
    model, data, split, **options
        As in `predict`. Trials that trained the model are left out of the test split.
    eps : float or sequence of float
        The largest change of any sample of the network's input. Several values make a sweep.
    all_attacks : bool
        Runs every attack on every trial, and not only on those still undecided.
    attacks : sequence
        More attacks for the union, each as `attack` takes its method.
    seed, threads, device
        As in `attack`.
    output : path
        A CSV file for the result's `per_trial` rows.
    """
    extra = [
        adversary(one) for one in (attacks if isinstance(attacks, list | tuple) else [attacks])
    ]
    plan = EvaluationPlan(
        radii_of(eps), split, extra, all_attacks, checked_seed(seed), threads, device
    )
    if output is not None:
        check_replaceable(Path(output))
    decoder = Decoder.open(model, example_input, input_shape)
    with status_bar("Evaluating", progress) as bar:
        report = evaluate_decoder(decoder, data, Reading.parse(options), plan, bar)
    if output is not None:
        write_trials(report["per_trial"], Path(output))
        report["notes"].append(f"Each trial's verdict and margins are in {output}.")
    return report
