"""A pipe can be read only once, and only here, so it is copied to a file that Spark can split."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path

from .inputs import STDIN, Input
from .locations import InputError, reason
from .pcap import FILE_HEADER_BYTES
from .walking import may_be_capture

_STEP = 1 << 20
_POLL_SECONDS = 0.2
_LAST_BYTES_SECONDS = 2  # for a writer to end, after the Ctrl-C that it got as well


def copy_pipes(
    inputs: Sequence[Input],
    folder: Path,
    on_progress: Callable[[int], None] = lambda size: None,
) -> list[Input]:
    """The inputs, with a file in `folder` for each pipe.

    A Ctrl-C that ends the writers too, as in `tcpdump -w - | ...`, only ends the capture.
    """
    targets = {each: folder / f"pipe-{each.index}" for each in inputs if each.is_pipe}
    # All at once: one writer may feed several, and a live capture must not wait.
    copies = [_start_copy(pipe, target) for pipe, target in targets.items()]
    try:
        while wait(copies, _POLL_SECONDS).not_done:
            for copy in filter(Future.done, copies):
                copy.result()
            on_progress(sum(each.stat().st_size for each in targets.values() if each.exists()))
    except KeyboardInterrupt as interrupt:
        if signal.SIGTERM in interrupt.args or wait(copies, _LAST_BYTES_SECONDS).not_done:
            raise
    copied = {
        pipe: replace(pipe, name=str(target), size=copy.result())
        for (pipe, target), copy in zip(targets.items(), copies, strict=True)
    }
    return [copied.get(each, each) for each in inputs]


def _start_copy(pipe: Input, target: Path) -> Future[int]:
    size: Future[int] = Future()

    def run() -> None:
        try:
            size.set_result(_copy(pipe, target))
        except InputError as error:
            size.set_exception(error)
        except OSError as error:
            sentence = f"Cannot copy {pipe.path} to {target.parent.parent}: {reason(error)}."
            size.set_exception(InputError(sentence))

    # Not a pool's thread, which would keep us from exiting while a writer is silent.
    threading.Thread(target=run, daemon=True).start()
    return size


def _copy(pipe: Input, target: Path) -> int:
    with contextlib.ExitStack() as stack:
        descriptor = os.dup(0) if pipe.name == STDIN else os.open(pipe.name, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        if os.isatty(descriptor):
            raise InputError(f"Cannot read {pipe.path}: it is a terminal, and nothing is piped in.")
        os.set_blocking(descriptor, True)
        file = stack.enter_context(target.open("wb"))
        header = b""
        while piece := os.read(descriptor, _STEP):
            file.write(piece)
            if len(header) < FILE_HEADER_BYTES:
                header += piece[:FILE_HEADER_BYTES]
                if len(header) >= FILE_HEADER_BYTES and not may_be_capture(header):
                    break  # it may never end
        return file.tell()
