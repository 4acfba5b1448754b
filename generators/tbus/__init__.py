"""The targets that are written by hand for TBus, on generated codecs."""
