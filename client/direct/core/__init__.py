"""All that the threaded node and the asyncio node share.

Nothing here blocks. Sockets are non-blocking, and a `Reactor` says when they are ready. A call that
has to wait is a generator of `Steps`, which each node runs in its own way. One thread at a time is
in this code: the threaded node holds a lock, and the other has only its loop.
"""
