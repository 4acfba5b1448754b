"""The cases of access control."""
