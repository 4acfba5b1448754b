"""The router as a process: its signals, its reloads, its log and its status port."""

import asyncio
import contextlib
import fcntl
import gc
import itertools
import logging
import signal
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tbus.common.address import Address
from tbus.common.errors import CannotDo
from tbus.common.text import printable
from tbus.sessions.paths import default_path

from .config import Config, load
from .kernel import Kernel
from .links import log
from .naming import remember_name
from .status import Status

_WATCH_SECONDS = 0.5


def start_log() -> None:
    """The libraries stay silent, because they quote URLs and messages. Ports report for them."""
    logging.getLogger().addHandler(logging.NullHandler())
    formatter = logging.Formatter("{asctime}Z {levelname:<7} {message}", "%Y-%m-%dT%H:%M:%S", "{")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    log.addHandler(handler)
    log.setLevel(logging.INFO)


async def serve(path: Path, ip: str, port: int | None, default_port: int) -> None:
    loop, stop, reload = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    loop.add_signal_handler(signal.SIGHUP, reload.set)
    loop.set_exception_handler(_log_internal_error)
    seen = _contents(path)
    config = load(path)
    with _alone(config, path), _listen(ip, port, default_port) as listener:
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        kernel = Kernel(config, stop.set)
        status = Status(kernel)
        await kernel.apply(config)
        runner = await status.serve(listener)
        log.info("health and metrics are at http://%s", Address(*listener.getsockname()[:2]))
        gc.freeze()
        gc.set_threshold(50_000)  # pending events are many, and short-lived
        watcher = asyncio.create_task(_watch(path, seen, reload))
        stopping = asyncio.create_task(stop.wait())
        stopping.add_done_callback(lambda _: reload.set())
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(reload.wait(), 1)
            if reload.is_set() and not stop.is_set():
                reload.clear()
                status.reload_fault = await _reload(kernel, path)
            await kernel.tick()
        watcher.cancel()
        log.info("stopping")
        await kernel.stop()
        await runner.cleanup()
        log.info("stopped")


async def _reload(kernel: Kernel, path: Path) -> str | None:
    try:
        config = await asyncio.to_thread(load, path)
        if key := _renamed(kernel.config, config):
            raise CannotDo(f"{path}: {key}: a new name begins a new session, and needs a restart")
    except Exception as error:  # whatever a plug-in raises, the router goes on
        why = printable(str(error))
        log.error("reload refused, keeping the old configuration: %s", why)
        return why
    await kernel.apply(config)
    log.info("reloaded")
    return None


def _renamed(old: Config, new: Config) -> str | None:
    """The key of a new name under which the events that wait at a broker would be left behind."""
    if new.name != old.name:
        return "name"
    before, after = old.in_role("source"), new.in_role("source")
    for gone, added in itertools.product(before.keys() - after, after.keys() - before):
        was, now = before[gone], after[added]
        if was.settings == now.settings and was.claim() != now.claim() and was.confirms("source"):
            return f"ports.{added}"
    return None


async def _watch(path: Path, loaded: bytes | None, reload: asyncio.Event) -> None:
    """A change counts once it has stood still: half a file may be valid, and lack a route."""
    last = loaded
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        if last == (last := _contents(path)) and last != loaded:
            loaded = last
            reload.set()


def _contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None


@contextlib.contextmanager
def _alone(config: Config, path: Path) -> Iterator[None]:
    """Two routers of one name would take each other's sessions."""
    lock = default_path("router", config.name).with_suffix(".lock")
    with contextlib.ExitStack() as stack:
        try:
            lock.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(lock.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            remember_name(path)
        except BlockingIOError:
            raise CannotDo(f"the router {config.name} is running already") from None
        except OSError as error:
            log.warning("cannot write to %s: %s", lock.parent, error.strerror)
        yield


def _listen(ip: str, port: int | None, default_port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    try:
        return socket.create_server((ip, default_port if port is None else port), family=family)
    except OSError as error:
        if port is None:  # as when another router has it
            return _listen(ip, 0, default_port)
        raise CannotDo(f"cannot serve /health on {Address(ip, port)}: {error.strerror}") from None


def _log_internal_error(_: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
    """Without the exception's text, which no port has cleared of secrets."""
    log.error(
        "internal error: %s (%s)", context["message"], type(context.get("exception")).__name__
    )
