"""Runs one broker of the catalog until SIGTERM or SIGINT."""

import argparse
import asyncio
import importlib
import logging
import signal
import sys
from pathlib import Path

LOG_LEVELS = {
    "ALL": logging.DEBUG,
    "TRACE": logging.DEBUG,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERROR": logging.ERROR,
    "FATAL": logging.CRITICAL,
    "NONE": logging.CRITICAL + 1,
}


def parse_options(catalog):
    parser = argparse.ArgumentParser(description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("name", nargs="?", help="the broker to run")
    which.add_argument("--list", action="store_true", help="print the catalog and exit")
    parser.add_argument("--ip", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=5035)
    parser.add_argument("--neighbor-ip")
    parser.add_argument("--neighbor-port", type=int)
    parser.add_argument("--client-limit", type=int)
    parser.add_argument("--log-level", type=str.upper, choices=LOG_LEVELS, default="ERROR")
    options = parser.parse_args()
    if not options.list and options.name not in catalog:
        parser.error(f"no broker is named {options.name}; see --list")
    if (options.neighbor_ip is None) != (options.neighbor_port is None):
        parser.error("--neighbor-ip and --neighbor-port go together")
    return options


async def serve(broker_class, link_class, options):
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    broker = broker_class(loop, options)
    try:
        server = await loop.create_server(
            lambda: link_class(broker), options.ip, options.port, reuse_address=True, backlog=1024
        )
    except OSError as error:
        sys.exit(f"cannot listen on {options.ip}:{options.port}: {error}")
    broker.join()
    await stop.wait()
    server.close()


def main():
    # A script has no package, so the repository root takes its directory's place on the path.
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    # Compiling the whole catalog anew would be most of the start-up time, hundreds of times a run.
    sys.dont_write_bytecode = False
    brokers = importlib.import_module("tests.brokers")
    options = parse_options(brokers.CATALOG)
    if options.list:
        for entry in brokers.CATALOG.values():
            print(f"{entry.name:44} {entry.kind:8} {entry.rule or '-':9} {entry.summary}")
        return
    log = logging.getLogger("broker")
    log.setLevel(LOG_LEVELS[options.log_level])
    log.addHandler(logging.StreamHandler(sys.stdout))
    asyncio.run(serve(brokers.CATALOG[options.name].broker, brokers.base.Link, options))


if __name__ == "__main__":
    main()
