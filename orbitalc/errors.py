"""Failures that a user can act on. Any other exception is a bug and keeps its traceback."""


class OrbitalcError(Exception):
    """Base of every failure that the command line prints without a traceback."""

    exit_code = 2


class InputError(OrbitalcError, ValueError):
    """An option, a path or an array is not usable."""


class ModelError(InputError):
    """The model is damaged or outside what orbitalc supports."""


class MissingToolError(OrbitalcError):
    """This machine lacks a package or a program. The message says how to get it."""


class CheckError(OrbitalcError):
    """A result does not match its reference."""

    exit_code = 1
