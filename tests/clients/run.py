"""The driver of every client in the catalog: run.py NAME HOST PORT, or run.py --list."""

import json
import os
import sys
import threading
import time

sys.path.insert(1, os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "brokers"))

from base import Failure
from catalog import CATALOG

PRINTING = threading.Lock()


def say(message):
    with PRINTING:
        print(json.dumps(message), flush=True)


def handler_for(client, filter, response=None, delay=0):
    def handle(packet):
        topic = {"topic": packet.topic} if client.tells_topic else {}
        say({"event": "message", "filter": filter, "payload": packet.payload.hex(), **topic})
        time.sleep(delay)
        return packet.payload if response is None else bytes.fromhex(response)

    return handle


def carry_out(client, address, op, **keys):
    if "payload" in keys:
        keys["payload"] = bytes.fromhex(keys["payload"])
    match op:
        case "connect":
            client.connect(address, **keys)
        case "subscribe":
            client.subscribe(keys["filter"], handler_for(client, **keys))
        case "request":
            return {"packet_id": client.request(**keys)}
        case "await":
            return {"payload": client.requests[keys["packet_id"]].wait().hex()}
        case "publish":
            flushes = keys.pop("flush", False)
            client.publish(**keys)
            if flushes:
                client.flush()
        case "unsubscribe" | "cancel" | "disconnect":
            getattr(client, op)(*keys.values())
    return {}


def main(name, host=None, port=None):
    if name == "--list":
        return say({name: facts for name, (_, *facts) in CATALOG.items()})
    client = CATALOG[name][0]()
    say({"driver": 1})
    for line in sys.stdin:
        try:
            say({"ok": True, **carry_out(client, (host, int(port)), **json.loads(line))})
        except Failure as failure:
            say({"error": failure.args[0]})


if __name__ == "__main__":
    main(*sys.argv[1:])
