"""Brokers that differ from the reference without breaking a MUST or a SHOULD."""

from . import choices, contrary, queueing, request_choices, tolerances

__all__ = ["choices", "contrary", "queueing", "request_choices", "tolerances"]
