"""Failures, in plain words."""

import os
import socket
import ssl


class CannotStart(Exception):
    """The message is one sentence for the user."""


def explain(error: BaseException) -> str:
    """An error from the network, in a few plain words."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, socket.gaierror | UnicodeError):
        return "the host name is unknown"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        reason = (error.reason or "").replace("_", " ").lower() or "not in PEM format"
        return "it does not speak TLS" if reason == "wrong version number" else reason
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error)
