"""Shared subscriptions: each message or request goes to one member of a group."""
