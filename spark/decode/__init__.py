"""From the bytes of streams to rows of packets, for any protocol."""
