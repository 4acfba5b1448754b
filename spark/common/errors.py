"""Why an analysis could not be done."""


class AnalysisError(Exception):
    """The message is one sentence for the user."""
