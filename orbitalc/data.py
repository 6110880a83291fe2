"""Reads trials, and fits them to a model's input."""

from __future__ import annotations

import os
import zipfile
import zlib
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orbitalc.errors import InputError

Data = str | os.PathLike[str] | NDArray[Any]


def as_batch(trials: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """The trials as contiguous float32 of the given shape each. Axes of size 1 may differ."""
    array = np.asarray(trials)
    if array.dtype.kind not in "fiu":
        raise InputError(f"trials must be real numbers, not {array.dtype}")
    if [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1] or not array.ndim:
        wanted = " x ".join(map(str, ("trials", *shape)))
        raise InputError(f"the model takes {wanted}, but the array has shape {array.shape}")
    return np.ascontiguousarray(array, np.float32).reshape(len(array), *shape)


def load_trials(
    data: Data, shape: tuple[int, ...], split: Literal["train", "test"]
) -> NDArray[np.float32]:
    """One split of a `.npz` file, or all trials if there is no split. The last session is the test."""
    trials = as_batch(data if isinstance(data, np.ndarray) else _read_npz(data, split), shape)
    if not len(trials):
        raise InputError("the data holds no trials")
    if (bad := np.flatnonzero(~np.isfinite(trials).reshape(len(trials), -1).all(1))).size:
        raise InputError(f"{split} trial {bad[0]} holds NaN or infinite values")
    return trials


def _read_npz(path: str | os.PathLike[str], split: str) -> NDArray[Any]:
    try:
        with np.lib.npyio.NpzFile(os.fspath(path), allow_pickle=False) as file:
            keys = file.files
            arrays = {key: file[key] for key in (f"X_{split}", "X", "session") if key in keys}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a .npz file of numbers: {error}") from None
    if f"X_{split}" in arrays:
        return arrays[f"X_{split}"]
    if "X" not in arrays:
        raise InputError(f"{path} has no array X or X_{split}; it has {keys}")
    trials, sessions = arrays["X"], np.ravel(arrays.get("session", 0))
    if len(np.unique(sessions)) < 2:
        return trials
    if trials.shape[:1] != sessions.shape:
        raise InputError(
            f"{path} has {len(sessions)} session numbers for X of shape {trials.shape}"
        )
    return trials[(sessions == np.unique(sessions)[-1]) == (split == "test")]
