"""The exceptions that the command line shows as a message instead of a traceback."""


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names it and the remedy."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work, and what was done is kept. The message says how to go on."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def first_line(error: BaseException) -> str:
    """A library's complaint, short enough to quote."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
