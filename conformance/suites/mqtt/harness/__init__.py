"""The means by which a case speaks MQTT to a broker."""
