"""Scripts that send what vendors' extensions add to the packets, both valid and damaged.

The oracle does not know what an addition means. It checks that the broker goes on serving others.
"""

from collections.abc import Iterator
from functools import partial

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from tbus.codec import codec_for, wire
from tbus.spec.protocols.tbus.protocol import TBus

from .. import strategies
from ..engine.batches import in_batches
from .choices import Scope, confined_fields
from .script import Op, Script, Step

_RULES_A_SCRIPT = 5


class _Additions(RuleBasedStateMachine):
    def __init__(self, protocol: TBus, scope: Scope, _seed: str, finished: list[Script]) -> None:
        super().__init__()
        self._protocol, self._scope, self._finished = protocol, scope, finished
        plain = protocol.plain.schema.messages
        types = [each.name for each in protocol.schema.messages if each not in plain]
        self._packets = strategies.packets(protocol=protocol, types=types, **confined_fields())
        self._steps: list[Step] = []

    @rule(data=st.data())
    def send(self, data: st.DataObject) -> None:
        protocol, packet = self._protocol, data.draw(self._packets)
        how = "instead-of-connect" * isinstance(packet, wire.Connect)
        damaged = data.draw(strategies.damaged_packets(protocol=protocol, of=st.just(packet)))
        self._steps.append(Step(op=Op.DAMAGE, name=damaged.kind, data=damaged.data.hex(), how=how))
        # Any other valid packet may be a command that the broker's other users would notice.
        if self._scope.disruptive or isinstance(packet, wire.Publish):
            valid = codec_for(protocol.dialect, protocol.extensions).encode(packet)
            self._steps.append(Step(op=Op.DAMAGE, name="none", data=valid.hex(), how=how))

    def teardown(self) -> None:
        if self._steps:
            self._finished.append(Script(steps=tuple(self._steps)))


def scripts(seed: int, protocol: TBus, scope: Scope) -> Iterator[Script]:
    return in_batches(partial(_Additions, protocol, scope), f"{seed}/additions", _RULES_A_SCRIPT)
