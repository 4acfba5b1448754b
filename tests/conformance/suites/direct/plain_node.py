"""A plain and correct node with its driver, in small methods for the variants to override."""

import asyncio
import contextlib
import itertools
import json
import time
from types import SimpleNamespace

from .plain_wire import Malformed, covers, encode, message, receive, stem

ENDINGS = Malformed, EOFError, OSError


class Node:
    redial_seconds = 0.1

    def __init__(self, directory, say):
        self.directory_address, self.say = directory, lambda it: say(json.dumps(it) + "\n")
        self.directory = self.listener = None
        self.subscriptions = {}  # by SubID
        self.waiting = {}  # futures, by what they wait for
        self.routes, self.caches = {}, {}
        self.peers, self.requests = {}, {}
        self.numbers, self.tasks, self.writers = itertools.count(1), set(), []

    def start(self, work):
        self.tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self.tasks.discard)
        return task

    async def drive(self, commands):
        self.say({"driver": 1})
        try:
            async for line in commands:
                command = SimpleNamespace(**json.loads(line))
                command.name = getattr(command, "topic", "")
                command.topic = tuple(command.name.split("."))
                self.say(await getattr(self, f"do_{command.op}")(command) or {"ok": True})
        finally:
            for each in (*self.writers, *filter(None, [self.listener])):
                each.close()
            for each in self.tasks:
                each.cancel()

    def send(self, writer, name, like=None, **values):
        if not writer.is_closing():
            self.write(writer, encode(message(name, like, **values)))

    def write(self, writer, data):
        writer.write(data)

    async def receive(self, reader):
        return await receive(reader)

    async def dial(self, address):
        reader, writer = await asyncio.open_connection(*address)
        self.writers.append(writer)
        return reader, writer

    def expect(self, key):
        return self.waiting.setdefault(key, asyncio.get_running_loop().create_future())

    def settle(self, key, value=None):
        if (future := self.waiting.pop(key, None)) and not future.done():
            future.set_result(value)

    # The directory

    async def do_connect(self, command):
        def accept(reader, writer):
            self.writers.append(writer)
            self.start(self.serve(reader, writer))

        self.self_id = command.id
        self.listener = await asyncio.start_server(accept, "127.0.0.1", 0)
        self.start(self.stay_registered())
        await self.expect("SetID")

    async def stay_registered(self):
        while True:
            with contextlib.suppress(*ENDINGS):
                reader, self.directory = await self.dial(self.directory_address)
                self.register()
                while True:
                    told = await self.receive_from_directory(reader)
                    getattr(self, told.name)(told)
            self.directory_lost()
            await asyncio.sleep(self.redial_seconds)

    async def receive_from_directory(self, reader):
        return await self.receive(reader)

    def directory_lost(self):
        pass

    def register(self):
        self.send(self.directory, "ClientHello", version=1, self_id=self.self_id)
        self.announce_listener(self.listener.sockets[0].getsockname()[1])
        self.subscribe_again()

    def announce_listener(self, port):
        own = self.directory.get_extra_info("sockname")
        self.send(self.directory, "Listen", ip4=True, tcp=True, port=port, own=own)

    def subscribe_again(self):
        for each in self.subscriptions.values():
            self.send(self.directory, "Subscribe", each)

    def SetID(self, told):
        self.client_id = told.client_id
        self.settle("SetID")

    def ReverseRelay(self, told):
        async def join():
            reader, writer = await self.dial(told.address)
            self.send(writer, "RelayHello", client_id=self.client_id, relay_id=told.relay_id)
            await self.serve_relay(reader, writer)

        self.start(join())

    async def serve_relay(self, reader, writer):
        await self.serve(reader, writer)

    def SubAck(self, told):
        self.settle(told.sub_id)

    def key(self, route):
        return route.topic, route.sub_id, route.remote

    def RplSub(self, told):
        self.routes[self.key(told)] = told

    def RplUnsub(self, told):
        self.routes.pop(self.key(told), None)

    def Cache(self, told):
        self.caches[told.topic] = time.monotonic() + told.expire / 100
        for key in [it for it in self.waiting if isinstance(it, tuple) and covers(told.topic, it)]:
            self.settle(key)

    def is_cached(self, topic):
        return any(covers(k, topic) and end > time.monotonic() for k, end in self.caches.items())

    async def targets(self, topic, request):
        await asyncio.sleep(0.002)  # for updates that have reached the socket
        if not self.is_cached(topic):
            await self.look_up(topic)
        matching = (it for it in self.routes.values() if self.matches(it, topic))
        return [it for it in matching if it.request == request]

    def matches(self, route, topic):
        return covers(route.topic, topic)

    async def look_up(self, topic):
        if topic not in self.waiting:
            self.forget(topic)
            self.send(self.directory, "Lookup", topic=topic)
        await asyncio.shield(self.expect(topic))

    def forget(self, topic):
        self.routes = {key: it for key, it in self.routes.items() if not covers(it.topic, topic)}

    # Receiving

    async def do_subscribe(self, command, request=False):
        sub_id = next(self.numbers)
        values = {"sub_id": sub_id, "priority": 0, "timeout": 0, "request": request}
        self.subscriptions[sub_id] = asked = message("Subscribe", command, **values)
        self.send(self.directory, "Subscribe", asked)
        await self.expect(sub_id)

    async def do_provide(self, command):
        await self.do_subscribe(command, request=True)

    async def do_unsubscribe(self, command):
        (ended,) = (it for it in self.subscriptions.values() if it.topic == command.topic)
        self.send(self.directory, "Unsubscribe", self.subscriptions.pop(ended.sub_id))

    async def serve(self, reader, writer):
        try:
            while (sent := await self.receive(reader)).name in ("Signal", "Request"):
                getattr(self, sent.name)(writer, sent)
        except ENDINGS as error:
            self.caller_ended(error)
        writer.close()

    def caller_ended(self, error):
        pass

    def named(self, sent):
        it = self.subscriptions.get(sent.sub_id)
        is_of_kind = it and it.request == (sent.name == "Request")
        return it if is_of_kind and self.fits(it, sent) else None

    def fits(self, subscription, sent):
        return covers(subscription.topic, sent.topic)

    def Signal(self, writer, sent):
        if subscription := self.named(sent):
            self.deliver(subscription, sent)

    def deliver(self, subscription, sent):
        names = {"subscription": ".".join(subscription.topic), "topic": ".".join(sent.topic)}
        self.say({"event": "signal", **names, "payload": sent.body.hex()})

    def Request(self, writer, sent):
        if not (provided := self.named(sent)):
            return self.refuse(writer, sent)
        for part in getattr(provided, "parts", ()) if sent.multi else ():
            self.send(writer, "Reply", sent, body=bytes.fromhex(part))
        if getattr(provided, "fail", False):
            self.report_failure(writer, sent)
        else:
            self.reply(writer, sent)

    def refuse(self, writer, sent):
        self.send(writer, "NoReply", sent, no_sub=True)

    def report_failure(self, writer, sent):
        self.send(writer, "NoReply", sent, error=True)

    def reply(self, writer, sent):
        self.send(writer, "Reply", sent, last=True)

    # Sending

    async def peer(self, remote):
        async def open_():
            reader, writer = await self.dial(remote)
            self.start(self.read_answers(remote, reader))
            return writer

        if remote not in self.peers:
            self.peers[remote] = self.start(open_())
        return await asyncio.shield(self.peers[remote])

    async def read_answers(self, remote, reader):
        with contextlib.suppress(*ENDINGS):
            while True:
                self.answered(await self.receive(reader))
        self.peers.pop(remote, None)
        self.peer_lost(remote)

    def answered(self, answer):
        if answer.corr_id in self.requests:
            self.requests[answer.corr_id][1].put_nowait(answer)

    def peer_lost(self, remote):
        for corr_id in [key for key, it in self.requests.items() if it[0] == remote]:
            self.answered(message("NoReply", corr_id=corr_id))

    async def do_signal(self, command):
        for route in self.recipients(await self.targets(command.topic, False)):
            with contextlib.suppress(OSError):
                values = {"sub_id": route.sub_id, "body": bytes.fromhex(command.payload)}
                self.send(await self.peer(route.remote), "Signal", command, **values)

    def recipients(self, routes):
        return routes

    async def do_request(self, command):
        async def run():
            try:
                bodies = await asyncio.wait_for(self.request(command), self.patience(command))
                outcome = {"payloads": [it.hex() for it in bodies]}
            except (OSError, ValueError) as error:
                outcome = {"error": "timeout" if isinstance(error, TimeoutError) else "other"}
            self.say({"event": "outcome", "tag": command.tag, **outcome})

        self.start(run())

    def patience(self, command):
        return command.timeout

    def rank(self, route):
        return route.priority, len(stem(route.topic))

    async def request(self, command):
        route = max(await self.targets(command.topic, True), key=self.rank)
        corr_id, answers, bodies = next(self.numbers) << 20, asyncio.Queue(), []
        values = {"sub_id": route.sub_id, "corr_id": corr_id, "timeout": 0}
        sent = message("Request", command, body=bytes.fromhex(command.payload), **values)
        writer = await self.peer(route.remote)
        self.requests[corr_id] = route.remote, answers
        self.send(writer, "Request", sent)
        try:
            while (answer := await answers.get()).name == "Reply":
                bodies.append(answer.body)
                if self.is_final(sent, answer):
                    return bodies
            return self.after_no_reply(bodies)
        finally:
            del self.requests[corr_id]

    def is_final(self, sent, answer):
        return answer.last or not sent.multi

    def after_no_reply(self, bodies):
        raise ValueError("no reply")
