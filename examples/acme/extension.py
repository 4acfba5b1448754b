from functools import partial

from tbus.extend import Extension, Refusal, extended_wire

from . import LONGEST_TRACE_ID


class BadTraceId(Refusal):
    disconnect_reason = 200


class Acme(Extension):
    def __init__(self, broker, flags):
        super().__init__(broker, flags)
        self.wire = extended_wire(self.context.codec)
        self.traced = 0
        broker.lifecycle.wrap("publish", lambda proceed: partial(self.publish, proceed))
        broker.lifecycle.accept("TALLY", self.tally)

    def publish(self, proceed, client, packet, frame):
        trace_id = getattr(packet, "trace_id", None)  # a plain packet has no such attribute
        if trace_id is None:
            return proceed(client, packet, frame)
        if len(trace_id.encode()) > LONGEST_TRACE_ID:
            raise BadTraceId(f"a TraceId has at most {LONGEST_TRACE_ID} bytes")
        self.traced += 1
        proceed(client, packet, frame)
        return None  # with the route, later messages like this one would not come here

    def tally(self, client, packet, frame):
        client.send_control(self.context.codec.encode(self.wire.Tally(traced=self.traced)))


EXTENSION = Acme
