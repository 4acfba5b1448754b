"""Brokers with a fault in one of the dimensions that workloads search, and a slow correct one.

Run as `python -m tests.fuzz.brokers NAME --port P`, like the brokers of the catalog.
"""

import os
import shlex
import sys
import time
from pathlib import Path

from tests.brokers import run
from tests.brokers.base import Plain
from tests.brokers.catalog import register

odd = register("odd", None, False)


def command(name):
    root = Path(__file__).parents[2]
    words = ["env", f"PYTHONPATH={root}", sys.executable, "-m", "tests.fuzz.brokers", name]
    return f"{shlex.join(words)} --port {{port}}"


@odd
class DiesOnConstructor(Plain):
    def add_filter(self, link, topic_filter):
        if "constructor" in topic_filter.split("/"):
            print("children.push is not a function", file=sys.stderr, flush=True)
            os._exit(70)
        super().add_filter(link, topic_filter)


@odd
class TakesDotForSlash(Plain):
    def matches(self, topic_filter, topic):
        return super().matches(topic_filter.replace(".", "/"), topic.replace(".", "/"))


@odd
class CountsEndedSubscriptions(Plain):
    def accept_subscription(self, link, packet):
        link.subscriptions = getattr(link, "subscriptions", 0) + 1
        if link.subscriptions > 1024:
            self.send_suback(link, packet.packet_id, 128)
        else:
            super().accept_subscription(link, packet)


@odd
class ForgetsPausedPublisher(Plain):
    """Resumes a publisher when its subscriber drains, but not when that one leaves."""

    def deliver(self, sender, packet):
        recipients = super().deliver(sender, packet)
        for link in recipients:
            if link.is_congested:
                sender.transport.pause_reading()
                link.paused = [*getattr(link, "paused", ()), sender]
        return recipients

    def on_drained(self, link):
        for sender in vars(link).pop("paused", ()):
            sender.transport.resume_reading()


@odd
class WearsOut(Plain):
    """Refuses every filter once clients named "a" have pinged it three times in all."""

    pings = 0

    def on_pingreq(self, link, packet):
        self.pings += link.client_id.endswith("-a")
        super().on_pingreq(link, packet)

    def send_suback(self, link, packet_id, reason):
        super().send_suback(link, packet_id, 128 if self.pings > 2 else reason)


@odd
class BlocksOnEachPublish(Plain):
    def process_publish(self, link, packet):
        time.sleep(0.015)
        super().process_publish(link, packet)


if __name__ == "__main__":
    run.main()
