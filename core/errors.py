"""Errors that users can act on. A message names the thing, what came, what was expected and the remedy."""


class MafError(Exception):
    """The job cannot be done. Commands print the message and exit 1."""


class UsageError(MafError):
    """A setting is wrong in itself, whatever the data. Commands exit 2."""


class ImageError(MafError):
    """One image cannot be used. A folder job gives it a row with the message, and goes on."""


class MismatchError(ImageError):
    """An image is sound, but is not the kind of data that the model takes."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
