"""Answers each batch with its mean. It has a bug, for the fuzzer to find.

python server.py PORT
"""

import contextlib
import socket
import sys

from sensor_codec import (
    CODEC,
    Framer,
    MalformedPacket,
    Sensor,
    SensorBodyData,
    SensorBodyMean,
    SensorKind,
)


def serve(connection: socket.socket) -> None:
    framer = Framer(CODEC)
    while data := connection.recv(65536):
        framer.feed(data)
        for packet in framer:
            if isinstance(packet.body, SensorBodyData):
                mean = SensorBodyMean(value=sum(packet.body.values) // len(packet.body.values))
                connection.sendall(CODEC.encode(Sensor(kind=SensorKind.MEAN, body=mean)))


with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
    while True:
        connection, _ = listener.accept()
        with connection, contextlib.suppress(MalformedPacket, ConnectionError):
            serve(connection)
