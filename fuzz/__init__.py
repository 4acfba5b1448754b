"""Fuzz campaigns. Their interface is `tbus-fuzz`; `tbus.fuzz.strategies` is for your own tests."""

__all__: list[str] = []
