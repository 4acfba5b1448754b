"""The broker, the codec and the generated clients, measured beside their peers."""
