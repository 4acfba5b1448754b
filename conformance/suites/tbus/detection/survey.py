"""The order in which the keys are looked for. Each step builds on what the earlier ones found."""

import contextlib

from tbus.spec.protocols.tbus.rules import Profile

from ..harness.target import TBusTarget
from . import byte_order, cancel_ids, handshake, mesh, publish_ids, reason_string
from .findings import Findings
from .prober import CannotProceed, Prober

_ESSENTIAL = (
    handshake.find_connect_properties,
    handshake.find_subscribe_properties,
    handshake.avoid_wildcard_subscribers,
    handshake.find_varint_order,
)
_AS_CLIENT = (
    byte_order.find_byte_order,
    reason_string.read_explanations,
    publish_ids.find_packet_id,
    publish_ids.find_destination,
    publish_ids.find_timeout,
    byte_order.confirm_byte_order,
)
_AS_NEIGHBOUR = (mesh.find_server_reference, mesh.find_separator, mesh.find_acknowledgement_ids)
# These may have to try every id, which the steps above often spare them.
_LAST = (cancel_ids.find_cancel_ids, reason_string.find_reason_string)


async def survey(target: TBusTarget, *, thorough: bool) -> Findings:
    prober = Prober(target, thorough=thorough)
    with contextlib.closing(prober), contextlib.suppress(CannotProceed):
        for step in _ESSENTIAL:
            await step(prober)
        has_mesh = target.disruptive and target.profile is Profile.FULL
        for step in (*_AS_CLIENT, *(_AS_NEIGHBOUR if has_mesh else ()), *_LAST):
            if not prober.watcher.ended:
                with contextlib.suppress(CannotProceed):
                    await step(prober)
    return prober.findings
