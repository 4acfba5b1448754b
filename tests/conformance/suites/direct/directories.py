"""Directories with one fault each, and directories that make another legal choice."""

import asyncio
import random
import time

from .plain_directory import Directory, overlap
from .plain_wire import Malformed, message, stem

FAULTY = {}  # name: the class, and the rule that it breaks or the case that shows that
LEGAL = {}


def breaks(rule):
    return lambda variant: FAULTY.setdefault(variant.__name__, (variant, rule))[0]


def legal(variant):
    return LEGAL.setdefault(variant.__name__, variant)


@breaks("DIR-1")
class PadsSubErr(Directory):
    def write(self, node, data):
        if data[4] == 8:
            data = (len(data) - 5).to_bytes(4) + data[4:] + b"\0"
        super().write(node, data)


@breaks("DIR-1")
class EchoesUnsubscribe(Directory):
    async def Unsubscribe(self, node, asked):
        self.send(node, "Unsubscribe", asked)
        await super().Unsubscribe(node, asked)


@breaks("DIR-2")
class ReadsContentOnce(Directory):
    async def receive(self, reader):
        reader.readexactly = lambda size: exactly(reader, size)
        return await super().receive(reader)


async def exactly(reader, size):
    if size == 6:
        return await asyncio.StreamReader.readexactly(reader, size)
    return await reader.read(size)


@breaks("DIR-3/others-are-still-served.type-21")
class DropsAllOnBadInput(Directory):
    def refuse(self, node, why):
        for each in self.connections:
            each.writer.close()


@breaks("DIR-3/others-are-still-served.half-a-message")
class ForgetsAllOnAHalfMessage(Directory):
    def ended(self, node, error):
        if getattr(error, "partial", b""):
            for each in [*self.table]:
                self.remove(each)


@breaks("DIR-4")
class ClosesWithoutError(Directory):
    def refuse(self, node, why):
        pass


@breaks("DIR-4/bad-first-message")
class ReadsLowByteOfVersion(Directory):
    async def ClientHello(self, node, asked):
        await super().ClientHello(node, message("ClientHello", asked, version=asked.version & 255))


@breaks("DIR-5")
class RefusesSpareFlags(Directory):
    async def Lookup(self, node, asked):
        if asked.spare:
            raise Malformed("spare flags")
        await super().Lookup(node, asked)


@breaks("DIR-5")
class SetsASpareFlag(Directory):
    def write(self, node, data):
        super().write(node, data[:5] + b"\x80" + data[6:] if data[4] == 13 else data)


@breaks("DIR-6")
class IdIsTheSelfId(Directory):
    def new_id(self, node):
        return "org", "testos", "bus", node.self_id or f"n{next(self.numbers)}"


@breaks("DIR-6")
class IdCountsTheNamesakes(Directory):
    def new_id(self, node):
        count = sum(it.self_id == node.self_id for it in self.connections)
        return "org", "testos", "bus", node.self_id or "node", f"n{count}"


@breaks("DIR-7")
class IdIsANumber(Directory):
    def new_id(self, node):
        return super().new_id(node)[-1:]


@breaks("DIR-8")
class SubIdsAreGlobal(Directory):
    def objection(self, new, table):
        if any((it.topic, it.sub_id) == (new.topic, new.sub_id) for it in table):
            return "conflict"
        return super().objection(new, table)


@breaks("DIR-8")
class AcknowledgesRequestsTwice(Directory):
    async def acknowledge(self, node, new, resumed):
        for _ in range(1 + new.request):
            await super().acknowledge(node, new, resumed)


@breaks("DIR-9")
class NeedsNoListen(Directory):
    async def subscribe(self, node, new):
        new.remote = new.remote or ("127.0.0.1", 0)
        await super().subscribe(node, new)


@breaks("DIR-10")
class ChecksOnlyLookups(Directory):
    def check_topic(self, asked):
        if asked.name != "Subscribe" or not asked.topic:
            super().check_topic(asked)


@breaks("DIR-11")
class OnlyTheFirstIsExclusive(Directory):
    def conflict(self, old, new):
        return old.exclusive and super().conflict(old, new)


@breaks("DIR-11")
class ExclusiveTakesSubtopicsToo(Directory):
    def conflict(self, old, new):
        return (old.exclusive or new.exclusive) and overlap((*stem(old.topic), "*"), new.topic)


@breaks("DIR-12")
class ForbidsOnlyChildren(Directory):
    def forbids(self, upper, lower):
        is_child = len(stem(lower.topic)) == len(stem(upper.topic)) + 1
        return is_child and super().forbids(upper, lower)


@breaks("DIR-13")
class UnsubscribesAnyNode(Directory):
    def is_meant(self, it, node, asked):
        return super().is_meant(it, it.node, asked)


@breaks("DIR-13")
class UnsubscribeIgnoresTheTopic(Directory):
    def is_meant(self, it, node, asked):
        return (it.node, it.sub_id) == (node, asked.sub_id)


@breaks("DIR-14")
class MissesAReset(Directory):
    def ended(self, node, error):
        node.was_reset = isinstance(error, ConnectionResetError)

    def lost(self, node):
        if not getattr(node, "was_reset", False):
            super().lost(node)


@breaks("DIR-14")
class EndsItsNamesakesToo(Directory):
    def lost(self, node):
        for each in [it for it in self.connections if it.self_id == node.self_id]:
            super().lost(each)
        super().lost(node)


@breaks("DIR-15/held-for-its-timeout")
class TakesTicksForMilliseconds(Directory):
    def hold(self, it, ticks):
        super().hold(it, ticks / 10)


@breaks("DIR-15")
class HeldOneKeepsNobodyOut(Directory):
    def conflict(self, old, new):
        return not old.timer and super().conflict(old, new)


@breaks("DIR-16")
class AnybodyResumes(Directory):
    def resumes(self, new, old):
        return (old.topic, old.request) == (new.topic, new.request)


@breaks("DIR-16")
class OldTimerEndsTheResumed(Directory):
    def replace(self, old):
        def end():
            for each in self.matching(old.topic):
                self.remove(each)

        asyncio.get_running_loop().call_at(old.timer.when(), end)
        self.remove(old)


@breaks("DIR-17")
class UnsubscribesAtOnce(Directory):
    async def Unsubscribe(self, node, asked):
        await super().Unsubscribe(node, message("Unsubscribe", asked, timeout=0))


@breaks("DIR-18")
class MatchesByCharacters(Directory):
    def matching(self, topic):
        wild = (it for it in self.table if it.topic[-1] == "*")
        more = [it for it in wild if ".".join(topic).startswith(".".join(stem(it.topic)))]
        return [it for it in self.table if it in more or overlap(it.topic, topic)]


@breaks("DIR-18")
class WildcardMissesItsStem(Directory):
    def matching(self, topic):
        return [it for it in super().matching(topic) if it.topic != (*topic, "*")]


@breaks("DIR-19")
class LosesNegativePriorities(Directory):
    def describe(self, node, it, name="RplSub"):
        super().describe(node, message(name, it, priority=max(0, it.priority)), name)


@breaks("DIR-19")
class RemoteIsTheSourcePort(Directory):
    async def subscribe(self, node, new):
        new.remote = node.writer.get_extra_info("peername")
        await super().subscribe(node, new)


@breaks("DIR-20")
class PrefixMissesWhatIsBelow(Directory):
    def matching(self, topic):
        return super().matching(stem(topic) or topic)


@breaks("DIR-21/every-cache-follows.exact.reset")
class NoUpdateWhenANodeLeaves(Directory):
    def watchers(self, it):
        return super().watchers(it) if it.node in self.connections else []


@breaks("DIR-21/several-caches-of-one-node")
class OneCacheForEachNode(Directory):
    def remember(self, node, covered):
        node.caches.clear()
        super().remember(node, covered)


@breaks("DIR-21/updates-last-as-long-as-promised")
class ForgetsCachesEarly(Directory):
    def remember(self, node, covered):
        node.caches[covered] = time.monotonic() + 0.9


@breaks("DIR-22/own-cache-comes-first")
class AcknowledgesFirst(Directory):
    async def acknowledge(self, node, new, resumed):
        self.send(node, "SubAck", sub_id=new.sub_id, resumed=resumed)
        self.announce("RplSub", new)


@breaks("DIR-22/other-caches-come-first")
class UpdatesLater(Directory):
    async def acknowledge(self, node, new, resumed):
        self.send(node, "SubAck", sub_id=new.sub_id, resumed=resumed)
        asyncio.get_running_loop().call_later(0.5, self.announce, "RplSub", new)


@breaks("DIR-22/waits-for-a-node-that-does-not-read")
class OnlyQueuesUpdates(Directory):
    async def flush(self, node):
        pass


@breaks("DIR-23")
class WaitsForEver(Directory):
    update_seconds = None


@breaks("DIR-24")
class PrefixNCountsTheStar(Directory):
    def prefix_n(self, it):
        return len(it.topic)


@breaks("DIR-24")
class ListsHeldOnes(Directory):
    def is_usable(self, it):
        return True


@breaks("DIR-25")
class NeverWaits(Directory):
    def must_wait(self, found):
        return False


@breaks("DIR-25/otherwise-at-once")
class WaitsIfAnyIsHeld(Directory):
    def must_wait(self, found):
        return any(it.timer for it in found)


@breaks("DIR-26")
class CutsBeforeSorting(Directory):
    def best(self, found, most):
        return super().best(found[: most or None], 0)


@breaks("DIR-27/no-listener.closed-port")
class TrustsThePort(Directory):
    async def accepts(self, address):
        return address[1]


@breaks("DIR-28/other-relay-id-does-not-count")
class ComparesHalfTheRelayId(Directory):
    def is_its_relay(self, node, asked):
        return node.client_id == asked.client_id and (node.relay_id ^ asked.relay_id) % 2**32 == 0


@breaks("DIR-28/refused-without-a-relay-hello")
class GivesUpOnTheRelayEarly(Directory):
    relay_seconds = 1.5


@breaks("DIR-29")
class KeepsTheSendersCorrId(Directory):
    def new_corr_id(self, request):
        return request.corr_id


@breaks("DIR-29")
class RelayDropsMulti(Directory):
    def pass_on(self, relay, sender, sent):
        super().pass_on(relay, sender, message(sent.name, sent, multi=False))


@breaks("DIR-30")
class SubsubGetsNoUpdates(Directory):
    def watch(self, node, asked):
        super().watch(node, asked)
        node.caches.clear()


@legal
class AnswersForOneUse(Directory):
    """DIR-31."""

    expire = 0


@legal
class AnswersBriefly(Directory):
    """DIR-31."""

    expire = 60


@legal
class CoversMore(Directory):
    """DIR-18: each answer covers the whole first element, and comes in a random order."""

    async def Lookup(self, node, asked):
        await super().Lookup(node, message("Lookup", topic=(*stem(asked.topic)[:1], "*")))

    def matching(self, topic):
        return random.Random(1).sample(found := super().matching(topic), len(found))


@legal
class CoversEverything(Directory):
    """DIR-18."""

    async def Lookup(self, node, asked):
        await super().Lookup(node, message("Lookup", topic=("*",)))


@legal
class RelaysEveryNode(Directory):
    """DIR-27 does not say who must not be offered the relay."""

    async def needs_relay(self, node, asked):
        return True


@legal
class Slow(Directory):
    """It takes its time over each message, and over each connection that has ended."""

    async def handle(self, node, asked):
        await asyncio.sleep(0.02)
        await super().handle(node, asked)

    def lost(self, node):
        asyncio.get_running_loop().call_later(0.2, super().lost, node)


@legal
class SplitsAndJoins(Directory):
    """It writes the last bytes of each message a moment later, with whatever follows them."""

    def write(self, node, data):
        data, node.rest = getattr(node, "rest", b"") + data, data[-3:]
        super().write(node, data[:-3])
        asyncio.get_running_loop().call_later(0.002, self.finish, node)

    def finish(self, node):
        if node.rest and not node.writer.is_closing():
            super().write(node, node.rest)
        node.rest = b""

    def refuse(self, node, why):
        super().refuse(node, why)
        self.finish(node)


class KeepsOnlyMusts(
    ClosesWithoutError,
    RefusesSpareFlags,
    SetsASpareFlag,
    IdIsANumber,
    ChecksOnlyLookups,
    UnsubscribesAtOnce,
    PrefixMissesWhatIsBelow,
    WaitsForEver,
    CutsBeforeSorting,
    SubsubGetsNoUpdates,
):
    """It breaks every SHOULD."""

    async def needs_relay(self, node, asked):
        return False
