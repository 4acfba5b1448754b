"""What the broker and the Python client share of an extension, a folder each.

The generated client has a copy, so these need only the standard library and one another.
"""
