"""The flags of the local extension."""

from ...options import SIZE, Flag

# fmt: off
FLAGS = (
    Flag("local_max_clients", int, "N", "The most clients that use shared memory.", 1024),
    Flag("local_max_payloads", int, "N", "The most payloads in shared memory that wait for their"
         " readers. Further ones are copied.", 1024),
    Flag("local_max_bytes", str, SIZE, "The most bytes in those payloads.", "512M"),
)
# fmt: on
