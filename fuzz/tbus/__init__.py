"""Fuzzing a TBus broker: the scripts, what writes them, and the oracle that judges them."""
