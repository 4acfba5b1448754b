"""The cases of rule group OP."""
