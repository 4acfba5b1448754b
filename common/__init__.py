"""What all commands share: the command frame, addresses, TLS, text, and writing captures."""
