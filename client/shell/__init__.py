"""The threaded and the asyncio client, and the sockets and threads that drive their core."""
