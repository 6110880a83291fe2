"""Lets any attack of torchattacks run on signed trials.

That library clamps to [0, 1] and expects four axes. So it gets `trial / scale + 0.5`, with a scale
at which no point of the ball is clamped, and a model that undoes the mapping.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from orbitalc.errors import InputError, MissingToolError
from orbitalc.graph import Array
from orbitalc.robustness.attacks import (
    Attacker,
    Found,
    checked_eps,
    checked_seed,
    margins_of,
    require_inside,
)

_BATCH = 32


class TorchAttack:
    """An attack of torchattacks, by class or by name, with the settings of its constructor.

    `eps`, `seed` and `n_classes` are filled in. A step size `alpha` is in the trials' units, and by
    default keeps the attack's own ratio to eps. Points are projected into the ball afterwards.
    """

    def __init__(self, attack: str | Callable[..., Any], **settings: Any) -> None:
        self._make = _find(attack) if isinstance(attack, str) else attack
        self._settings, self._parameters = settings, inspect.signature(self._make).parameters
        self.name = f"torchattacks:{getattr(self._make, '__name__', 'attack')}"
        if "eps" in settings:
            raise InputError(f"{self.name} takes its eps from the evaluation; leave that out")
        try:
            inspect.signature(self._make).bind_partial(None, **settings)
        except TypeError as error:
            raise InputError(f"{self.name} {error}") from None

    def __call__(
        self, attacker: Attacker, trials: Array, labels: Array, eps: float, seed: int, stop: bool
    ) -> Found:
        points, eps = trials.copy(), checked_eps(eps)
        for start in range(0, len(trials) if eps else 0, _BATCH):
            rows = slice(start, start + _BATCH)
            offsets = self._offsets(attacker, trials[rows], labels[rows], eps, checked_seed(seed))
            points[rows] = attacker.projected(trials[rows], np.nan_to_num(offsets), eps)
        require_inside(points, trials, eps, self.name)
        return Found(points, margins_of(attacker.logits(points), labels))

    def _offsets(
        self, attacker: Attacker, trials: Array, labels: Array, eps: float, seed: int
    ) -> Array:
        from orbitalc.frontend.torch_device import exactly, seeded
        from orbitalc.frontend.torch_view import to_module, torch

        # A power of two, so that scaling rounds nothing.
        scale = 2.0 ** math.ceil(math.log2(2 * (np.abs(trials).max() + eps)))
        device, shape = attacker.engine.device, trials.shape[1:]
        model = torch.nn.Sequential(to_module(attacker.model)).to(device).eval()
        model[0].register_forward_pre_hook(lambda _, u: ((u[0] - 0.5) * scale).reshape(-1, *shape))
        images = torch.tensor(trials, device=device).reshape(len(trials), 1, -1, max(shape))
        images = images / scale + 0.5
        # Some of these attacks reseed the global generator.
        with seeded(seed, device), exactly(), torch.inference_mode(False), torch.enable_grad():
            try:
                attack = self._make(model, **self._arguments(eps, scale, seed, attacker.classes))
                moved = attack(images, torch.tensor(labels, device=device)).detach()
            except Exception as error:  # it has no error type of its own
                raise InputError(f"{self.name} failed on this model: {error!r}") from error
        return ((moved - images) * scale).reshape(trials.shape).cpu().numpy()

    def _arguments(self, eps: float, scale: float, seed: int, classes: int) -> dict[str, Any]:
        known = {"eps": eps / scale, "seed": seed, "n_classes": classes}
        arguments = {k: v for k, v in known.items() if k in self._parameters} | self._settings
        if {"eps", "alpha"} <= self._parameters.keys():
            ratio = self._parameters["alpha"].default / self._parameters["eps"].default
            arguments["alpha"] = self._settings.get("alpha", ratio * eps) / scale
        return arguments


def _find(name: str) -> Any:
    try:
        import torchattacks
    except ModuleNotFoundError as error:
        raise MissingToolError(
            f"this attack needs the package {error.name!r}; install the train extra, then run "
            "`pip install --no-deps torchattacks tqdm`"
        ) from None
    known = {key: value for key, value in vars(torchattacks).items() if isinstance(value, type)}
    if name not in known:
        raise InputError(f"torchattacks has no attack {name!r}; it has {', '.join(sorted(known))}")
    return known[name]
