"""Running the MQTT suite in this process, on the broker with switches."""

from tbus.common.address import Address
from tbus.conformance.engine.run import check
from tbus.conformance.engine.selection import select
from tbus.conformance.suites.mqtt.settings import MqttSettings
from tbus.conformance.suites.mqtt.suite import SUITE


def settings_for(port, *only, **more):
    chosen = select(SUITE, only=only)
    address = Address("127.0.0.1", port)
    return MqttSettings(program="tbus-conform", address=address, **vars(chosen), **more)


async def judge(broker, *only, **more):
    async with broker.serving() as port:
        return await check(SUITE, settings_for(port, *only, **more))


def breaches(report):
    return {it.case.id: (it.expected, it.observed) for it in report.results if it.is_breach}
