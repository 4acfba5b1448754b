"""The client's side of the extensions. None of them sends anything until it is used."""

from ..core.client import ClientCore
from ..core.hooks import Hooks
from ..core.options import SESSION_SCHEME, Options
from .auth import TokenLogin
from .filters import read_filter


def core_for(options: Options) -> ClientCore:
    """The core, with what the options ask of the extensions."""
    for extension, option, is_used in (
        ("auth", "a token", options.token is not None),
        ("errors", "error_replies", options.error_replies),
        ("resilient", f"a {SESSION_SCHEME} host", options.has_session),
    ):
        if is_used and extension not in options.wire_format.extensions:
            raise ValueError(f"{option} needs {extension!r} among the client's extensions")
    hooks = Hooks(TokenLogin(options), read_filter)
    # These are imported late, so that a plain client starts sooner and needs no SQLite.
    if options.has_session:
        from .resilient.client import ResilientCore

        return ResilientCore(options, hooks)
    if options.error_replies:
        from .errors import ErrorRepliesCore

        return ErrorRepliesCore(options, hooks)
    return ClientCore(options, hooks)
