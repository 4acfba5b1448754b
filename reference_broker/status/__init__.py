"""What an operator sees of a running broker: a live page, JSON, metrics and a health check."""
