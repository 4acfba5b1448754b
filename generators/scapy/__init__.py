"""The scapy target."""

from tbus.spec.model import Model


def render(model: Model) -> dict[str, str]:
    raise NotImplementedError
