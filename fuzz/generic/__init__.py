"""The search for crashes and hangs in a server of which only the schema is known."""
