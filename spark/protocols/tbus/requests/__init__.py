"""Follows each request from its requester to its responder and back."""
