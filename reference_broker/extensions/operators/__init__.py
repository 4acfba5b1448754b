"""Subscriptions that the broker computes, after MQTT+."""
