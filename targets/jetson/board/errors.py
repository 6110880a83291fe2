"""Failures on the board."""


class BoardError(Exception):
    """The engine cannot be built or run."""


class UnavailableError(BoardError):
    """This machine has no TensorRT that can be used."""


class MismatchError(BoardError):
    """The engine's outputs are wrong."""
