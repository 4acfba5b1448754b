"""`tbus pub`, `sub`, `watch`, `request` and `serve`, which are also `python -m tbus_client`.

The generated client has a copy of this package, so it uses only the standard library. It stands
outside `tbus.client` so that help and completion need not wait for the codec.
"""

TOOLS = {
    "pub": "Publish a message, or one for each line of stdin.",
    "sub": "Print matching messages, one a line.",
    "watch": "Print matching traffic, and take nothing from anyone.",
    "request": "Send a request, and print the response.",
    "serve": "Answer matching requests with a command.",
    "capabilities": "Print the broker's extensions, as JSON.",
    "failed": "List, replay or discard a session's failed messages.",
}
