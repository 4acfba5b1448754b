"""What the TBus cases are written with: connections, expectations and sample data."""
