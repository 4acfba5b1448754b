"""A plain and correct directory, in small methods for the variants to override."""

import asyncio
import contextlib
import itertools
import re
import secrets
import time
from dataclasses import dataclass, field

from .plain_wire import Malformed, covers, encode, message, receive, stem

HOST = "127.0.0.1"


@dataclass(eq=False)
class Connection:
    writer: asyncio.StreamWriter
    self_id: str | None = None
    client_id: tuple = ()
    remote: tuple | None = None
    caches: dict = field(default_factory=dict)  # what is covered: until when
    relay_id: int | None = None
    joined: asyncio.Event | None = None  # while the relay is on offer
    relay: "Connection | None" = None
    forwarded: dict | None = None  # on a relay connection, by CorrID: the sender, and its own


def overlap(one, other):
    return covers(one, other) or covers(other, one)


class Directory:
    expire = 6000
    relay_seconds = 3
    update_seconds = 2

    def __init__(self):
        self.table, self.connections, self.servers, self.tasks = [], [], [], set()
        self.numbers = itertools.count(1)
        self.encoded = {}
        self.changed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def serving(self, port=0):
        self.address = await self.listen(self.handle, port)
        try:
            yield self.address[1]
        finally:
            self.stop()

    def stop(self):
        for each in self.servers:
            each.close()
        for each in self.connections:
            each.writer.transport.abort()
        for each in self.tasks:
            each.cancel()

    def start(self, work):
        self.tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self.tasks.discard)
        return task

    async def listen(self, handle, port=0):
        def accept(reader, writer):
            self.start(self.serve(reader, Connection(writer), handle))

        self.servers.append(server := await asyncio.start_server(accept, HOST, port))
        return server.sockets[0].getsockname()

    async def serve(self, reader, node, handle):
        self.connections.append(node)
        try:
            while True:
                await handle(node, await self.receive(reader))
        except Malformed as error:
            self.refuse(node, str(error))
        except (EOFError, OSError) as error:
            self.ended(node, error)
        finally:
            node.writer.close()
            self.connections.remove(node)
            self.lost(node)

    async def receive(self, reader):
        return await receive(reader)

    def refuse(self, node, why):
        self.send(node, "Error", text=why)

    def ended(self, node, error):
        pass

    def send(self, node, name, like=None, **values):
        if not node.writer.is_closing():
            self.write(node, encode(message(name, like, **values)))

    def write(self, node, data):
        node.writer.write(data)

    async def handle(self, node, asked):
        if node.forwarded is not None:
            return self.pass_back(node, asked)
        is_opening = asked.name in ("ClientHello", "RelayHello")
        if is_opening != (node.self_id is None) or not hasattr(self, asked.name):
            raise Malformed("out of place")
        if hasattr(asked, "topic"):
            self.check_topic(asked)
        await getattr(self, asked.name)(node, asked)

    def check_topic(self, asked):
        if not (asked.topic and all(re.fullmatch(r"\w+", it) for it in stem(asked.topic))):
            raise Malformed("invalid topic")

    async def ClientHello(self, node, asked):
        if asked.version != 1:
            raise Malformed("another version")
        node.self_id = asked.self_id
        node.client_id = self.new_id(node)
        self.send(node, "SetID", version=1, client_id=node.client_id)

    def new_id(self, node):
        return "org", "testos", "bus", f"n{next(self.numbers)}"

    # Subscriptions

    async def Subscribe(self, node, asked):
        asked.node, asked.remote, asked.timer = node, node.remote, None
        if asked.subsub:
            return self.watch(node, asked)
        if node.joined:
            self.start(self.subscribe_after_relay(node, asked))
        else:
            await self.subscribe(node, asked)

    def watch(self, node, asked):
        self.describe_all(node, asked.topic)
        node.caches[asked.topic] = float("inf")
        self.send(node, "SubAck", sub_id=asked.sub_id)

    async def subscribe(self, node, new):
        old = next((it for it in self.table if it.timer and self.resumes(new, it)), None)
        if flag := self.objection(new, [it for it in self.table if it is not old]):
            return self.send(node, "SubErr", sub_id=new.sub_id, text="no", **{flag: True})
        if old:
            self.replace(old)
        self.table.append(new)
        await self.acknowledge(node, new, resumed=bool(old))

    def replace(self, old):
        self.remove(old)

    async def acknowledge(self, node, new, resumed):
        await asyncio.gather(*map(self.flush, self.announce("RplSub", new)))
        self.send(node, "SubAck", sub_id=new.sub_id, resumed=resumed)

    async def flush(self, node):
        node.writer.transport.set_write_buffer_limits(0)
        try:
            await asyncio.wait_for(node.writer.drain(), self.update_seconds)
        except OSError:
            node.writer.transport.abort()

    def resumes(self, new, old):
        is_same = (old.topic, old.request) == (new.topic, new.request)
        return is_same and old.node.self_id == new.node.self_id != ""

    def objection(self, new, table):
        if not new.remote:
            return "no_listen"
        for old in table:
            if old.node is new.node and not old.timer:
                if old.sub_id == new.sub_id:
                    return "conflict"
            elif self.conflict(old, new):
                return "conflict"
            elif self.forbids(old, new) or self.forbids(new, old):
                return "subtopic"

    def conflict(self, old, new):
        return stem(old.topic) == stem(new.topic) and (old.exclusive or new.exclusive)

    def forbids(self, upper, lower):
        above, below = stem(upper.topic), stem(lower.topic)
        return upper.no_subtopic and above != below and below[: len(above)] == above

    async def Unsubscribe(self, node, asked):
        node.caches = {
            k: v for k, v in node.caches.items() if (k, v) != (asked.topic, float("inf"))
        }
        for each in [it for it in self.table if not it.timer and self.is_meant(it, node, asked)]:
            self.hold(each, asked.timeout)

    def is_meant(self, it, node, asked):
        return (it.node, it.topic, it.sub_id) == (node, asked.topic, asked.sub_id)

    def lost(self, node):
        for each in [it for it in self.table if it.node is node and not it.timer]:
            self.hold(each, each.timeout)

    def hold(self, it, ticks):
        if ticks:
            it.timer = asyncio.get_running_loop().call_later(ticks / 100, self.remove, it)
        else:
            self.remove(it)

    def remove(self, it):
        if it.timer:
            it.timer.cancel()
        self.table.remove(it)
        self.announce("RplUnsub", it)

    # Lookups

    def announce(self, name, it):
        self.changed.set()
        self.changed = asyncio.Event()
        for node in (nodes := self.watchers(it)):
            self.describe(node, it, name)
        return nodes

    def watchers(self, it):
        now = time.monotonic()
        return [
            node
            for node in self.connections
            if any(until > now and overlap(it.topic, k) for k, until in node.caches.items())
        ]

    def describe(self, node, it, name="RplSub"):
        if (key := (name, id(it))) not in self.encoded:  # some cases ask for it thousands of times
            self.encoded[key] = encode(message(name, it, expire=self.expire)), it
        if not node.writer.is_closing():
            self.write(node, self.encoded[key][0])

    def describe_all(self, node, covered):
        for each in self.matching(covered):
            self.describe(node, each)

    def matching(self, topic):
        return [it for it in self.table if overlap(it.topic, topic)]

    async def Lookup(self, node, asked):
        self.describe_all(node, asked.topic)
        self.remember(node, asked.topic)
        self.send(node, "Cache", topic=asked.topic, expire=self.expire)

    def remember(self, node, covered):
        node.caches[covered] = time.monotonic() + self.expire / 100 * 1.1

    async def LookupExact(self, node, asked):
        self.start(self.reply_exact(node, asked))

    async def reply_exact(self, node, asked):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(asked.timeout / 100):
                while self.must_wait(self.of_kind(asked)):
                    await self.changed.wait()
        found = self.best([it for it in self.of_kind(asked) if self.is_usable(it)], asked.max)
        matches = [message("RplSub", it, prefix_n=self.prefix_n(it)) for it in found]
        self.send(node, "ReplyExact", asked, expire=0, matches=matches)

    def of_kind(self, asked):
        kinds = {asked.request} if asked.signal != asked.request else {False, True}
        return [it for it in self.matching(asked.topic) if it.request in kinds]

    def must_wait(self, found):
        return found and all(it.timer for it in found)

    def is_usable(self, it):
        return not it.timer

    def prefix_n(self, it):
        return len(stem(it.topic))

    def best(self, found, most):
        return sorted(found, key=lambda it: (-it.priority, -len(stem(it.topic))))[: most or None]

    # The relay

    async def Listen(self, node, asked):
        node.remote = node.writer.get_extra_info("peername")[0], asked.port
        if await self.needs_relay(node, asked):
            node.remote, node.joined, node.relay_id = None, asyncio.Event(), secrets.randbits(64)
            self.send(node, "ReverseRelay", address=self.address, relay_id=node.relay_id)

    async def needs_relay(self, node, asked):
        return asked.own[0] != node.remote[0] or not await self.accepts(node.remote)

    async def accepts(self, address):
        with contextlib.suppress(OSError):
            if address[1]:
                (await asyncio.wait_for(asyncio.open_connection(*address), 1))[1].close()
                return True

    async def subscribe_after_relay(self, node, new):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(node.joined.wait(), self.relay_seconds)
        new.remote = node.remote
        if node in self.connections:
            await self.subscribe(node, new)

    async def RelayHello(self, relay, asked):
        node = next((it for it in self.connections if self.is_its_relay(it, asked)), None)
        if not node:
            raise Malformed("no such offer")

        async def handle(sender, sent):
            self.pass_on(node.relay, sender, sent)

        node.relay, relay.forwarded = relay, {}
        node.remote = await self.listen(handle)
        node.joined.set()

    def is_its_relay(self, node, asked):
        return (node.client_id, node.relay_id) == (asked.client_id, asked.relay_id)

    def pass_on(self, relay, sender, sent):
        if sent.name == "Request":
            relay.forwarded[corr_id := self.new_corr_id(sent)] = sender, sent.corr_id
            sent.corr_id = corr_id
        self.send(relay, sent.name, sent)

    def new_corr_id(self, request):
        return next(self.numbers)

    def pass_back(self, relay, answer):
        if answer.name in ("Reply", "NoReply") and answer.corr_id in relay.forwarded:
            sender, corr_id = relay.forwarded[answer.corr_id]
            self.send(sender, answer.name, answer, corr_id=corr_id)
