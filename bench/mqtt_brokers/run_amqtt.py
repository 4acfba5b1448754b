"""Serves amqtt on the loopback port that the argument names."""

import asyncio
import sys

from amqtt.broker import Broker


async def serve(port):
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    await Broker(config).start()
    await asyncio.Event().wait()


asyncio.run(serve(sys.argv[1]))
