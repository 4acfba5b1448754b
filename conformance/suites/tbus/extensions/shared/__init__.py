"""The cases of shared subscriptions."""
