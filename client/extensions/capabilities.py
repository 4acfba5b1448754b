"""What a broker says that it has switched on."""

import json
from typing import Any

DEFAULT_SECONDS = 1.0


def listed(response: bytes) -> dict[str, Any]:
    """On a plain broker any client can answer, so an answer of another shape lists nothing."""
    try:
        extensions = json.loads(response)["extensions"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}
    return extensions if isinstance(extensions, dict) else {}
