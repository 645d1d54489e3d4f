"""The one exception that the command line shows as a message instead of a traceback."""


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names it and the remedy."""


def first_line(error: BaseException) -> str:
    """A library's complaint, short enough to quote."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
