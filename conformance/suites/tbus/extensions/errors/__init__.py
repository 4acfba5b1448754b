"""The cases of error replies."""
