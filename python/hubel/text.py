"""Words for messages, and names from users' files made safe for where they are shown."""


def full_type_name(value: object) -> str:
    """With its module, since PyTorch's types have the same names as Hubel's."""
    return f"{type(value).__module__}.{type(value).__name__}"


def printable(text: str) -> str:
    """Control characters are shown instead of being sent to the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{printable(text)}" if text.lstrip().startswith(("=", "+", "-", "@")) else printable(text)
