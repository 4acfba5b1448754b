"""A ReTCP session without I/O, and the file that it lives in: the broker and the client share them.

The standalone client has a copy, so these modules need only the standard library and one another.
"""
