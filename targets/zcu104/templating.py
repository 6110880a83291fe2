"""The files under templates/."""

from __future__ import annotations

from importlib.resources import files

import jinja2

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)


def verbatim(name: str) -> str:
    return files(__package__).joinpath("templates").joinpath(name).read_text(encoding="ascii")
