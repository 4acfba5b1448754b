"""The error that a command shows as one sentence."""


class CannotDo(Exception):
    """The job could not be done. The message is the one sentence that the user sees."""
