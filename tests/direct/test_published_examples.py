"""The three uses that §3.7 of the publication describes."""

import json
import os
import queue
import subprocess
import sys

import pytest

from tbus.client.direct import BodyReader, BodyWriter, NoReply
from tests.direct.rig import PATIENCE


def test_database_access(node):
    database, tool, rows = node(id="TestosDB"), node(listen=False), {}

    def store(message):
        body = BodyReader(message.body)
        key = body.string()
        rows[key] = body.read()
        return b""

    database.provide("org.testos.database.store", store)
    database.provide("org.testos.database.get", lambda message: rows.get(message.body.decode()))
    tool.request("org.testos.database.store", bytes(BodyWriter().string("run 7").write(b"passed")))
    assert tool.request("org.testos.database.get", b"run 7") == b"passed"
    with pytest.raises(NoReply):
        tool.request("org.testos.database.get", b"run 8")


INSTRUMENTED = """
import os, sys
from tbus.client.direct import Node

def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)

def report(frame, event, _):
    if frame.f_code is factorial.__code__:
        node.signal(f"{os.environ['TRACE_TOPIC']}.{event}", b"%d" % frame.f_locals["n"])

with Node(listen=False) as node:
    sys.setprofile(report)
    factorial(3)
    sys.setprofile(None)
"""


def test_program_instrumentation(node, directory):
    collector = node()
    trace = collector.subscribe("org.testos.trace.*")
    variables = {"TBUS_DIRECTORY": directory.address, "TRACE_TOPIC": "org.testos.trace.run1"}
    subprocess.run([sys.executable, "-c", INSTRUMENTED], env=os.environ | variables, check=True)
    seen = [collector.receive(trace, PATIENCE) for _ in range(6)]
    assert [(each.topic.rpartition(".")[2], int(each.body)) for each in seen] == [
        *[("call", 3), ("call", 2), ("call", 1)],
        *[("return", 1), ("return", 2), ("return", 3)],
    ]


def test_widget_recognition(node):
    """Each detector takes only the findings that it can use, and knows none of the others."""

    def detector(takes, gives, detect):
        it = node()

        def on_finding(message):
            for finding in detect(message.topic, json.loads(message.body)):
                it.signal(f"wirec.{gives}", json.dumps(finding).encode())

        it.subscribe(f"wirec.{takes}", on_finding)

    known = {}

    def conclude(topic, finding):
        facts = known.setdefault(finding["at"], {})
        facts[topic.rpartition(".")[2]] = finding
        if facts.keys() == {"text", "shadow"}:
            yield {"button": facts["text"]["text"]}

    detector("screen", "area", lambda _, screen: screen)
    detector("area", "fact.text", lambda _, area: [area] * ("text" in area))
    detector("area", "fact.shadow", lambda _, area: [area] * ("raised" in area))
    detector("fact.*", "widget", conclude)
    controller, widgets = node(), queue.Queue()
    controller.subscribe("wirec.widget", widgets.put)
    screen = [
        {"at": 1, "text": "Title"},
        {"at": 2, "raised": 1},
        {"at": 3, "text": "OK", "raised": 1},
    ]
    controller.signal("wirec.screen", json.dumps(screen).encode())
    assert json.loads(widgets.get(timeout=PATIENCE).body) == {"button": "OK"}
