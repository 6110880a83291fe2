"""Text from a user's files, made safe to show."""


def printable(text: str) -> str:
    """Names come from files, and may hold a terminal's control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
