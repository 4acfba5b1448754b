"""Error replies: a requester learns at once that no response will come."""
