"""A compiler for EEG decoders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orbitalc.errors import CheckError, InputError, MissingToolError, ModelError, OrbitalcError

if TYPE_CHECKING:
    from orbitalc.api.attacking import attack, evaluate
    from orbitalc.api.compiling import bench, compile, inspect, list_targets, load, to_torch, verify
    from orbitalc.api.learning import predict, preprocess, train
    from orbitalc.api.splr_classifier import SPLRClassifier
    from orbitalc.api.studies import search, study
    from orbitalc.robustness.torch_attack import TorchAttack

__version__ = "0.2.0"
__all__ = [
    "CheckError",
    "InputError",
    "MissingToolError",
    "ModelError",
    "OrbitalcError",
    "SPLRClassifier",
    "TorchAttack",
    "attack",
    "bench",
    "compile",
    "evaluate",
    "inspect",
    "list_targets",
    "load",
    "predict",
    "preprocess",
    "search",
    "study",
    "to_torch",
    "train",
    "verify",
]
# Each loads on first use, so that `orbitalc --help` does not wait for NumPy.
_HOMES = {
    "api.attacking": ("attack", "evaluate"),
    "api.compiling": ("bench", "compile", "inspect", "list_targets", "load", "to_torch", "verify"),
    "api.learning": ("predict", "preprocess", "train"),
    "api.splr_classifier": ("SPLRClassifier",),
    "api.studies": ("search", "study"),
    "robustness.torch_attack": ("TorchAttack",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"orbitalc.{home}"), name)
    raise AttributeError(f"module 'orbitalc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
