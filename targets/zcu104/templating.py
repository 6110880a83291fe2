"""The files under templates/."""

from __future__ import annotations

from importlib.resources import files

import jinja2


def templates_of(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )


TEMPLATES = templates_of(__package__)


def verbatim(name: str) -> str:
    return files(__package__).joinpath("templates").joinpath(name).read_text(encoding="ascii")
