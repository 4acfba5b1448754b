"""The addresses of MQTT brokers, as users type them."""

from tbus.common.address import Address, parse

PORT, TLS_PORT = 1883, 8883
_SCHEME, TLS_SCHEME = "mqtt://", "mqtts://"


def parse_url(text: str) -> tuple[Address, bool]:
    """The address, and whether it asks for TLS. Raises ValueError with a sentence."""
    if text.strip().lower().startswith(TLS_SCHEME):
        return parse(text, TLS_SCHEME, TLS_PORT), True
    return parse(text, _SCHEME, PORT), False
