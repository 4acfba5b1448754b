"""Large payloads between clients on the broker's machine, as shared memory."""
