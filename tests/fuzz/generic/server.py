"""A server for sensor.py: `server.py PORT [TRAIT...]`. A trait is a bug, or a legal oddity."""

import contextlib
import os
import socket
import struct
import sys
import threading
import time

PORT, TRAITS = int(sys.argv[1]), set(sys.argv[2:])
lock, names, kept = threading.Lock(), set(), []


def bug(name, is_triggered):
    if is_triggered and name in TRAITS:
        os.write(2, f"{name.title().replace('-', '')}Error: planted\n".encode())
        os._exit(70)
    if is_triggered and f"hang-{name}" in TRAITS:
        lock.acquire()  # which this thread holds


def answer(kind, body, earlier):
    """Raises ValueError or struct.error if the packet is malformed."""
    if kind == 1:
        [name] = struct.unpack_from(f"{struct.unpack_from('B', body)[0]}s", body, 1)
        bug("name-length", len(name) == 77)
        bug("bad-text", name.decode(errors="ignore").encode() != name)
        bug("order", 2 in earlier)
        bug("two-connections", "empty" in names and len(name) > 100)
        is_new = name.decode() not in names
        names.add(name.decode())
        return b"" if "greets-once" in TRAITS and not is_new else b"\x01\0\0\0\1\0"
    if kind != 2:
        raise ValueError(kind)
    values = struct.unpack_from(f">{struct.unpack_from('>H', body)[0]}i", body, 2)
    bug("empty-list", not values)
    bug("lowest-number", -(2**31) in values)
    bug("needs-handshake", not values and earlier[:1] == [0x7E])
    if not values:
        names.add("empty")
    return b"\x02\0\0\0\2\0\0"


def serve(peer):
    earlier = []
    with contextlib.suppress(OSError, ValueError, struct.error), peer.makefile("rb") as stream:
        while True:
            kind, size = struct.unpack(">BI", stream.read(5))
            with lock:
                bug("huge-length", size >= 1 << 31)
            if size > 1 << 20 or len(body := stream.read(size)) < size:
                break
            if "slow" in TRAITS:
                time.sleep(0.06)
            with lock:
                reply = b"" if kind == 0x7E else answer(kind, body, earlier)
            earlier.append(kind)
            if "silent" not in TRAITS:
                peer.sendall(reply)
    if "never-closes" in TRAITS:
        kept.append(peer)
        del kept[:-100]
    else:
        peer.close()
    if "frees-late" in TRAITS:
        time.sleep(0.03)


def listen():
    return socket.create_server(("127.0.0.1", PORT))


listener = listen()
while True:
    peer = listener.accept()[0]
    if "stops-listening" in TRAITS:
        listener.close()
        serve(peer)
        listener = listen()
    elif "one-at-a-time" in TRAITS:
        serve(peer)
    elif "limit" in TRAITS and threading.active_count() > 1:
        peer.close()
    else:
        threading.Thread(target=serve, args=[peer], daemon=True).start()
