"""Typed callers and service skeletons for a service file, on top of the two clients.

The payloads' classes and functions come from the codec back ends. `runtime/` has what no service
file changes: it fills in a topic's parameters, and reads them from a message's topic.
"""
