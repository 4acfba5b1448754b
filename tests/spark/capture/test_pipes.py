"""Pipes, and inputs with nothing in them."""

import contextlib
import gzip
import os
import pty
import signal
import threading

import pytest

from tbus.spark.capture.inputs import InputError, find_inputs
from tbus.spark.capture.pipes import copy_pipes
from tbus.spark.job.sources import check_readable
from tests.spark.capture import builders as build
from tests.spark.pipeline import analyzed

CAPTURE = build.pcap([build.frame(bytes(1000))] * 200)  # more than a pipe holds


@contextlib.contextmanager
def as_stdin(descriptor):
    saved = os.dup(0)
    os.dup2(descriptor, 0)
    try:
        yield
    finally:
        os.dup2(saved, 0)
        os.close(saved)


def frames(inputs):
    return {row["path"]: (row["frames"], row["error"]) for row in analyzed(*inputs).files}


def test_stdin_named_pipes_and_descriptors_are_read_together(tmp_path, write):
    os.mkfifo(fifo := tmp_path / "fifo")
    (stdin, to_stdin), (substituted, to_substituted) = os.pipe(), os.pipe()

    def feed():  # in an order in which reading one after the other would hang
        for end, content in (to_stdin, CAPTURE), (fifo, gzip.compress(CAPTURE)):
            with open(end, "wb") as file:
                file.write(content)
        os.close(to_substituted)

    threading.Thread(target=feed, daemon=True).start()
    with as_stdin(stdin), write(CAPTURE).open("rb") as redirected:
        descriptors = [f"/dev/fd/{each}" for each in (substituted, redirected.fileno())]
        inputs = copy_pipes(find_inputs(["-", "/dev/stdin", str(fifo), *descriptors]), tmp_path)
    assert frames(inputs) == {
        "stdin": (200, None),
        str(fifo): (200, None),
        descriptors[0]: (0, "The file is empty."),
        descriptors[1]: (200, None),
    }


def test_an_endless_stream_that_is_no_capture_is_refused_at_once(tmp_path):
    with open("/dev/zero", "rb") as zeros, as_stdin(zeros.fileno()):
        inputs = copy_pipes(find_inputs(["-"]), tmp_path)
    with pytest.raises(InputError, match=r"\(stdin: The file is not a pcap or pcapng capture\)"):
        check_readable(inputs)


def test_a_terminal_is_not_waited_for(tmp_path):
    with as_stdin(pty.openpty()[1]), pytest.raises(InputError, match="nothing is piped in"):
        copy_pipes(find_inputs(["-"]), tmp_path)


@pytest.mark.parametrize("stop", [(), (signal.SIGTERM,)], ids=["Ctrl-C", "SIGTERM"])
def test_ctrl_c_ends_a_live_capture_and_sigterm_the_command(tmp_path, stop):
    reading, writing = os.pipe()
    os.write(writing, build.pcap([build.frame()]))

    def interrupt(_):
        os.close(writing)
        raise KeyboardInterrupt(*stop)

    with pytest.raises(KeyboardInterrupt) if stop else contextlib.nullcontext():
        inputs = copy_pipes(find_inputs([f"/dev/fd/{reading}"]), tmp_path, interrupt)
        assert list(frames(inputs).values()) == [(1, None)]


def test_only_empty_files_get_one_sentence(write):
    inputs = find_inputs([str(write(b"", name)) for name in "ab"])
    with pytest.raises(InputError, match=r"/a: The file is empty, and 1 more like it\)$"):
        check_readable(inputs)


@pytest.mark.parametrize("content", [build.pcap([]), build.pcapng([])], ids=["pcap", "pcapng"])
def test_a_header_without_frames_gives_empty_tables(write, content):
    paths = [str(write(b"", "a")), str(write(content, "b"))]
    check_readable(find_inputs(paths))
    result = analyzed(*paths)
    assert [row["error"] for row in result.files] == ["The file is empty.", None]
    assert (result.summary["frames"], result.packets, result.violations) == (0, [], [])
