"""A job is one call of a step. Its key depends only on its arguments and its kind of device."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from orbitalc import __version__
from orbitalc.devices import current_device, using
from orbitalc.errors import MissingToolError
from orbitalc.frontend.torch_extra import needs_train_extra

T = TypeVar("T")
Product = dict[str, Any]  # what a step returns, in JSON's types

# Torch's generator belongs to the process, so two jobs in one would disturb each other's seeds.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, eq=False)
class Shared(Generic[T]):
    """A large argument of many jobs, which is hashed once and sent to a worker once."""

    value: T

    @cached_property
    def digest(self) -> str:
        return digest(self.value)


@dataclass(frozen=True, eq=False)
class Job:
    step: Callable[..., Product]
    arguments: Mapping[str, Any]
    device: str = field(default_factory=current_device)

    @cached_property
    def key(self) -> str:
        # A GPU rounds differently, so its products never mix with a CPU's.
        kind = self.device.partition(":")[0]
        return f"{self.step.__name__}-{digest([__version__, self.arguments, kind])}"

    @property
    def shared(self) -> dict[str, Shared[Any]]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, Shared)}

    @property
    def call(self) -> Call:
        plain = {name: value for name, value in self.arguments.items() if name not in self.shared}
        return Call(self.step, plain, __version__, self.device)


# Yields the jobs that it needs next and is sent their products, until it returns its result.
Task = Generator[list[Job], list[Product], T]


@dataclass(frozen=True)
class Call:
    """What travels to a worker: a job without its shared arguments."""

    step: Callable[..., Product]
    arguments: Mapping[str, Any]
    version: str
    device: str

    def __call__(self, **shared: Shared[Any]) -> Product:
        if self.version != __version__:
            raise MissingToolError(f"a worker has orbitalc {__version__}, not {self.version}")
        with _ONE_AT_A_TIME, _one_thread(), using(self.device):
            return self.step(**self.arguments, **{name: s.value for name, s in shared.items()})


@contextmanager
def _one_thread() -> Iterator[None]:
    """Threads change the order of sums, and training amplifies the last bit."""
    with needs_train_extra():
        import threadpoolctl
        import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpoolctl.threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_content).encode()).hexdigest()[:32]


def _content(value: Any) -> Any:
    if isinstance(value, Shared):
        return value.digest
    if isinstance(value, np.ndarray):
        samples = hashlib.sha256(np.ascontiguousarray(value).view(np.uint8).data)
        return [value.dtype.str, value.shape, samples.hexdigest()]
    if isinstance(value, np.generic):
        return value.item()
    if is_dataclass(value):
        return {part.name: getattr(value, part.name) for part in fields(value)}
    raise TypeError(f"a job cannot be keyed by a {type(value).__name__}")
