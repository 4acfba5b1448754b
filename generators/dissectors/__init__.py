"""The targets that read traffic, of any protocol."""
