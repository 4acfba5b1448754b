"""MQTT, from the OASIS standards *MQTT Version 3.1.1* (2014) and *MQTT Version 5.0* (2019)."""
