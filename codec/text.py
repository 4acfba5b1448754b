"""Other people's text, made safe to show."""


def printable(text: str, limit: int | None = None) -> str:
    """`text` with control characters spelled out, cut to about `limit` characters."""
    if limit is not None and len(text) > limit:
        text = f"{text[:limit]}... ({len(text)} characters)"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
