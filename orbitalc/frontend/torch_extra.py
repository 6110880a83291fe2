"""The one message for a machine without the PyTorch packages."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from orbitalc.errors import MissingToolError
from orbitalc.extras import how_to_install


@contextmanager
def needs_train_extra() -> Iterator[None]:
    """Goes around the imports of packages that only the `train` extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingToolError(
            f"working with PyTorch needs the package {error.name!r}; {how_to_install('train')}"
        ) from None
