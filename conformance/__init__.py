"""The conformance suite. Its interface is the `tbus-conform` command."""

__all__: list[str] = []
