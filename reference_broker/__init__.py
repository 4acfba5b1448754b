"""The reference broker. Its interface is the `tbus-broker` command."""

__all__: list[str] = []
