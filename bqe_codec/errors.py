"""The error that users are meant to read."""


class BqeError(Exception):
    """A fault in the input or the set-up. Its message is one line that names the cause."""


def describe(error: BaseException) -> str:
    """Any failure as one line."""
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        text = "out of memory"
    else:
        text = str(error) if isinstance(error, BqeError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split("\n"))
