"""What the connections of one case share."""

import itertools
from collections.abc import Callable, Iterator

from tbus.codec import codec_for
from tbus.codec.tree import Part, dissect
from tbus.codec.wire import Packet, Publish
from tbus.conformance.engine.harness import C, Harness
from tbus.spec.protocols.tbus.protocol import tbus

from ..registry import Feature
from .decoder import TBusDecoder
from .describe import coded_fields
from .login import codec_with_tokens
from .target import TBusTarget


class TBusHarness(Harness[C]):
    target: TBusTarget
    decoder: TBusDecoder

    def __init__(
        self, target: TBusTarget, *, careful: bool = False, extensions: tuple[str, ...] = ()
    ) -> None:
        # To a plain case, a built-in extension's bytes are malformed. A vendor's are not, since a
        # broker passes them on to the neighbours and wildcard subscribers of other cases.
        readable = tuple(sorted({*extensions, *target.vendor_references}))
        self.codec = codec_for(target.dialect, readable)
        sent_with = codec_with_tokens(target.dialect, readable) if target.secret else None
        super().__init__(target, TBusDecoder(self.codec, sent_with), careful=careful)
        self.protocol = tbus(target.dialect, extensions)
        self.coded_fields = coded_fields(tbus(target.dialect, readable))
        self.used.add(Feature.CONNECT)
        self.links: list[C] = []
        self.client_numbers = itertools.count()
        self.published: list[Publish] = []
        self.offline_ids: set[str] = set()  # for which responses may be left in the store
        self.claimed: set[str] = set()  # topics of its own that lie outside its namespace
        self.bytes_sent = 0
        # Payloads are told apart by these two. Each round of a repetition has a tag of its own.
        self.round_tag = ""
        self.numbers: Iterator[int] = target.numbers
        # While set, it is asked whether bytes that are about to be written have been sent already.
        self.was_sent: Callable[[C, bytes], bool] | None = None

    def tree_of(self, packet: Packet) -> Part:
        """Its encoded parts, which a case may edit into what the codec would refuse to write."""
        return dissect(self.protocol.schema, self.codec.encode(packet))

    def is_ours(self, text: str) -> bool:
        return self.namespace in text or self.namespace in text.lower() or text in self.claimed
