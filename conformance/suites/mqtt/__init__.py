"""The suite for MQTT 3.1.1 brokers."""
