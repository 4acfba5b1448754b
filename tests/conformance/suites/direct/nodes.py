"""Nodes with one fault each, and nodes that make another legal choice."""

import asyncio
import time

from .directories import exactly
from .plain_node import Node
from .plain_wire import Malformed, covers, message, stem

FAULTY = {}  # name: the class, and the rule that it breaks or the case that shows that
LEGAL = {}


def breaks(rule):
    return lambda variant: FAULTY.setdefault(variant.__name__, (variant, rule))[0]


def legal(variant):
    return LEGAL.setdefault(variant.__name__, variant)


@breaks("NODE-1")
class SendsNoListen(Node):
    def announce_listener(self, port):
        pass


@breaks("NODE-1")
class LengthCountsTheHeader(Node):
    def write(self, writer, data):
        super().write(writer, (len(data) - 4).to_bytes(4) + data[4:])


@breaks("NODE-2/from-a-caller-in-pieces-and-joined")
class ReadsContentOnce(Node):
    async def receive(self, reader):
        reader.readexactly = lambda size: exactly(reader, size)
        return await super().receive(reader)


@breaks("NODE-2/largest-body")
class TakesOnlySmallMessages(Node):
    async def receive(self, reader):
        if len(getattr(got := await super().receive(reader), "body", b"")) >= 1 << 20:
            raise Malformed("too long")
        return got


@breaks("NODE-3")
class StopsListeningOnBadInput(Node):
    def caller_ended(self, error):
        if isinstance(error, Malformed):
            self.listener.close()


@breaks("NODE-3/bad-provider")
class OneLostPeerFailsAll(Node):
    def peer_lost(self, remote):
        for each, _ in [*self.requests.values()]:
            super().peer_lost(each)


@breaks("NODE-4")
class SendsHalfTheRelayId(Node):
    def ReverseRelay(self, told):
        super().ReverseRelay(message(told.name, told, relay_id=told.relay_id % 2**32))


@breaks("NODE-4")
class DoesNotReadTheRelay(Node):
    async def serve_relay(self, reader, writer):
        pass


@breaks("NODE-5")
class DeliversByTopic(Node):
    def Signal(self, writer, sent):
        for each in self.subscriptions.values():
            if covers(each.topic, sent.topic):
                self.deliver(each, sent)


@breaks("NODE-5")
class DeliversAfterUnsubscribe(Node):
    async def do_unsubscribe(self, command):
        pass


@breaks("NODE-6")
class SilentWhenTheHandlerFails(Node):
    def report_failure(self, writer, sent):
        pass


@breaks("NODE-6")
class SendsPartsToAnybody(Node):
    def Request(self, writer, sent):
        super().Request(writer, message("Request", sent, multi=True))


@breaks("NODE-6")
class AcknowledgesSignals(Node):
    def Signal(self, writer, sent):
        self.send(writer, "SubAck", sent)


@breaks("NODE-7")
class RefusesWithoutTheFlag(Node):
    def refuse(self, writer, sent):
        self.report_failure(writer, sent)


@breaks("NODE-8")
class TrustsTheSubId(Node):
    def fits(self, subscription, sent):
        return True


@breaks("NODE-9/one-for-each-subscription")
class OneSignalForEachNode(Node):
    def recipients(self, routes):
        return {it.remote: it for it in routes}.values()


@breaks("NODE-9/one-for-each-subscription.wider-answer")
class MatchesByCharacters(Node):
    def matches(self, route, topic):
        return ".".join(topic).lower().startswith(".".join(stem(route.topic)).lower())


@breaks("NODE-9/in-order-across-a-lookup")
class SignalsOvertakeALookup(Node):
    async def do_signal(self, command):
        self.start(super().do_signal(command))


@breaks("NODE-10")
class PriorityIsUnsigned(Node):
    def rank(self, route):
        return route.priority % 2**16, len(stem(route.topic))


@breaks("NODE-10")
class StarCountsAsAnElement(Node):
    def rank(self, route):
        return route.priority, len(route.topic)


@breaks("NODE-11/replies-in-any-order")
class AnswersGoToTheOldest(Node):
    def answered(self, answer):
        oldest = min(key for key, (_, queue) in self.requests.items() if queue.empty())
        super().answered(message(answer.name, answer, corr_id=oldest))


@breaks("NODE-11/first-reply-is-final-without-multi")
class AlwaysWaitsForLast(Node):
    def is_final(self, sent, answer):
        return answer.last


@breaks("NODE-11/no-reply-is-an-error")
class NoReplyIsAnEmptyAnswer(Node):
    def after_no_reply(self, bodies):
        return bodies


@breaks("NODE-12")
class IgnoresRplUnsub(Node):
    def RplUnsub(self, told):
        pass


@breaks("NODE-12")
class ReadsUpdatesLate(Node):
    async def receive_from_directory(self, reader):
        told = await self.receive(reader)
        await asyncio.sleep(0.3 * (not self.waiting and told.name == "RplSub"))
        return told


@breaks("NODE-13")
class CachesForEver(Node):
    def Cache(self, told):
        super().Cache(message("Cache", told, expire=2**31))


@breaks("NODE-13/expired-answer-is-not-used")
class KeepsExpiredRoutes(Node):
    def forget(self, topic):
        pass


@breaks("NODE-13/other-topics-are-asked-for")
class AnyRouteWillDo(Node):
    def is_cached(self, topic):
        return any(covers(it.topic, topic) for it in self.routes.values())


@breaks("NODE-14")
class ForgetsEmptyAnswers(Node):
    def is_cached(self, topic):
        has_route = any(covers(it.topic, topic) for it in self.routes.values())
        return has_route and super().is_cached(topic)


@breaks("NODE-15/lost-connection-is-an-error")
class MissesALostPeer(Node):
    def peer_lost(self, remote):
        pass


@breaks("NODE-15/time-is-up")
class WaitsForEver(Node):
    def patience(self, command):
        return None


@breaks("NODE-16/goes-on-without-the-directory")
class DropsItsCacheWithTheDirectory(Node):
    def directory_lost(self):
        self.caches.clear()


@breaks("NODE-16/registers-again")
class ReturnsUnderANewName(Node):
    def directory_lost(self):
        self.self_id += "x"


@legal
class KeepsNoCache(Node):
    """It asks with a LookupExact each time, and for a request wants only the best."""

    async def targets(self, topic, request):
        kinds = {"signal": not request, "request": request, "max": int(request)}
        corr_id = next(self.numbers)
        self.send(self.directory, "LookupExact", topic=topic, corr_id=corr_id, timeout=0, **kinds)
        return await self.expect(corr_id)

    def ReplyExact(self, told):
        self.settle(told.corr_id, told.matches)

    def rank(self, route):
        return route.priority, route.prefix_n


@legal
class LooksUpPrefixes(Node):
    """It asks for a whole first element at once."""

    async def look_up(self, topic):
        prefix = topic[0], "*"
        if prefix not in self.waiting:
            self.routes = {k: it for k, it in self.routes.items() if it.topic[0] != topic[0]}
        await super().look_up(prefix)


@legal
class WatchesEverything(Node):
    """It has no cache but one subscription with F_subsub."""

    async def do_connect(self, command):
        await super().do_connect(command)
        self.send(self.directory, "Subscribe", topic=("*",), subsub=True, **self.watching)
        await self.expect(0)

    watching = {"sub_id": 0, "priority": 0, "timeout": 0}  # noqa: RUF012

    def is_cached(self, topic):
        return True


@legal
class AsksForTheRelay(Node):
    def announce_listener(self, port):
        super().announce_listener(0)


@legal
class OneRequestAtATime(Node):
    """It also lacks requests with several replies, and leaves `F_last` off a single one."""

    async def do_connect(self, command):
        self.turn = asyncio.Lock()
        await super().do_connect(command)

    async def do_request(self, command):
        if hasattr(command, "multi"):
            return {"error": "unsupported"}
        await super().do_request(command)

    async def request(self, command):
        async with self.turn:
            return await super().request(command)

    def reply(self, writer, sent):
        self.send(writer, "Reply", sent, last=sent.multi)


@legal
class SlowAndInPieces(Node):
    """It answers late and out of order, cuts its messages in two, and is slow to dial again."""

    redial_seconds = 2

    def Request(self, writer, sent):
        later = 0.02 * (time.monotonic_ns() % 5)
        asyncio.get_running_loop().call_later(later, super().Request, writer, sent)

    def write(self, writer, data):
        super().write(writer, data[:3])
        super().write(writer, data[3:])


class KeepsOnlyMusts(TrustsTheSubId, ForgetsEmptyAnswers, MissesALostPeer, ReturnsUnderANewName):
    """It breaks every SHOULD."""
