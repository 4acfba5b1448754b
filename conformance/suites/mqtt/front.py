"""From the command line to the MQTT suite and its settings."""

from typing import Any

from tbus.conformance.engine.command_line import read_address, read_tls
from tbus.conformance.engine.front import Front
from tbus.conformance.engine.suite import Suite
from tbus.conformance.transport.tls import Tls
from tbus.spec.protocols.mqtt.urls import parse_url

from .settings import Access, MqttSettings
from .specification import MQTT
from .suite import SUITE


class MqttFront(Front):
    specification = MQTT

    def suite(self, role: str) -> Suite:
        return SUITE

    def settings(self, **shared: Any) -> MqttSettings:
        flags = self.flags
        login = flags.user, flags.password_file, flags.topic_prefix
        files = Tls(flags.cafile, flags.certfile, flags.keyfile)
        return MqttSettings(
            address=read_address(flags.address, flags.spawn, parse_url),
            tls=read_tls(flags.address, files, parse_url),
            access=Access.read(*login, allows_plain=flags.allow_plain_password),
            **shared,
        )


FRONT = MqttFront
