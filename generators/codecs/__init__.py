"""Codecs for any protocol, as source that needs only its language's standard library."""
