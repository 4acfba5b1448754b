"""A Scapy field is an attribute of its layer, so some of the schema's names are taken."""

_TAKEN = {
    *("answers", "build", "command", "comment", "comments", "copy", "direction", "display"),
    *("explicit", "fields", "fragment", "json", "layers", "name", "original", "parent", "route"),
    *("show", "summary", "time", "underlayer"),
    *("length", "load", "malformed", "reserved"),
}


def field_name(name: str) -> str:
    if name == "payload":
        return "load"  # as in Raw; to Scapy, the payload is the next layer
    return f"{name}_" if name in _TAKEN else name
