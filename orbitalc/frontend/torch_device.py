"""PyTorch on a device other than the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from orbitalc.errors import InputError
from orbitalc.frontend.torch_extra import needs_train_extra

with needs_train_extra():
    import torch


@cache
def torch_device(name: str) -> torch.device:
    try:
        (probe := torch.zeros(1, device=name)).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"PyTorch cannot use the device {name!r}: {reason}") from None
    return probe.device


@contextmanager
def exactly() -> Iterator[None]:
    """cuDNN would otherwise round to 10-bit mantissas, coarser than eps, and sum in any order."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@contextmanager
def seeded(seed: int, name: str) -> Iterator[None]:
    """Leaves torch's global generators as it found them."""
    device = torch_device(name)
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[x] for x in gpus),
        ):
            generator.manual_seed(seed)
        yield
