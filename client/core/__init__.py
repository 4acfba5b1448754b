"""The protocol logic of a client, without I/O: bytes and the time go in, and bytes come out."""
