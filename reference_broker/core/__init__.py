"""The broker without I/O. It needs only the standard library and the codec.

A shell starts from `broker.Broker`. Nothing is imported here, so that a command can read `limits`
and `log` without loading `wire`.
"""
