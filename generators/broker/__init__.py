"""The broker target."""
