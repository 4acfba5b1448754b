"""What the cases are handed: connections, simulated nodes, and a simulated directory."""
