"""Code rendered from the model. Its interface is the `tbus-gen` command."""

__all__: list[str] = []
