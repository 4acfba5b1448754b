"""Compressed and joined files give what the plain ones do."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
from functools import partial

import pyarrow as pa
import pytest

from tbus.spark.capture import walking
from tests.spark.capture import builders as build
from tests.spark.capture.pipeline import UNSPLIT, read

PACKERS = {
    "gzip": gzip.compress,
    "xz": partial(lzma.compress, preset=0),
    "bzip2": partial(bz2.compress, compresslevel=1),
    "zstd": partial(pa.compress, codec="zstd", asbytes=True),
    "lz4": partial(pa.compress, codec="lz4", asbytes=True),
}
EACH = pytest.mark.parametrize("name", PACKERS)
PAYLOADS = [random.Random(number).randbytes(10_000) for number in range(40)]
FRAMES = [build.frame(payload) for payload in PAYLOADS]
WHOLE, HEAD = build.pcap(FRAMES), build.pcap(FRAMES[:9])


def payloads(result):
    return [row["payload"] for row in sorted(result.segments, key=lambda row: row["frame"])]


@EACH
def test_content_tells_the_format_and_streams_may_follow_each_other(write, name):
    pack = PACKERS[name]
    pieces = WHOLE[:10], b"", WHOLE[10:99_999], WHOLE[99_999:]
    result = read(write(b"".join(map(pack, pieces)), "misnamed.gz"), split_size=150_000)
    assert (payloads(result), result.file["error"]) == (PAYLOADS, None)


@pytest.mark.parametrize(
    ("name", "filler"), [("xz", bytes(8)), ("gzip", bytes(3)), ("zstd", b"P*M\x18\1\0\0\0x")]
)
def test_padding_and_skippable_frames_hide_nothing(write, name, filler):
    content = PACKERS[name](HEAD) + filler + PACKERS[name](WHOLE[len(HEAD) :]) + filler
    result = read(write(filler + content if name == "zstd" else content))
    assert (payloads(result), result.file["error"]) == (PAYLOADS, None)


@EACH
def test_file_that_is_cut_gives_its_whole_blocks(write, name):
    result = read(write(PACKERS[name](WHOLE)[:280_000]))
    # The frames within 280,000 bytes, or within as many whole blocks as those hold.
    count = {"gzip": 27, "xz": 27, "bzip2": 19, "zstd": 27, "lz4": 27}[name]
    assert payloads(result) == PAYLOADS[:count]
    assert result.file["error"] == f"The file is cut short, after frame {count}."


@EACH
@pytest.mark.parametrize("is_cut", [True, False])
def test_trouble_in_a_later_stream_loses_nothing_before_it_and_is_told(write, name, is_cut):
    head = build.pcap([build.frame(b"x")] * 3)
    rest = PACKERS[name](WHOLE[24:30_000])
    result = read(write(PACKERS[name](head) + (rest[:6] if is_cut else rest[:3] + b"\3" * 99)))
    fault = "is cut short" if is_cut else f"has damaged {name} data"
    assert result.file["error"] == f"The file {fault}, after frame 3."


@pytest.mark.parametrize("split_size", [UNSPLIT, 70])
@pytest.mark.parametrize("chunk", [64, 1 << 16])
def test_files_joined_by_cat_are_all_read(write, monkeypatch, split_size, chunk):
    monkeypatch.setattr(walking, "CHUNK_BYTES", chunk)
    frames = [build.frame(b"%d" % number) for number in range(6)]
    raw = build.pcap([frames[2][14:]], link=101)
    files = build.pcap(frames[:2]), build.pcap([]), raw, build.pcapng(frames[3:5])
    result = read(write(b"".join(files) + build.pcap(frames[5:])), split_size=split_size)
    assert payloads(result) == [b"%d" % number for number in range(6)]
    assert (result.file["frames"], result.file["error"]) == (6, None)


def archive(kind):
    content = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(content, "w") as opened:
            opened.writestr("a.pcap", HEAD)
    else:
        with tarfile.open(fileobj=content, mode="w:gz") as opened:
            opened.addfile(tarfile.TarInfo("a.pcap"))
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (archive("zip"), "a zip archive: unpack it first"),
        (archive("tar"), "a tar archive: unpack it first"),
        (gzip.compress(gzip.compress(HEAD)), "compressed twice"),
        (b"10:02:03.000004 IP 10.0.0.1.5035 > 10.0.0.2.40000: Flags [.]\n", "tcpdump's text"),
        *((pack(b""), "The file is empty") for pack in PACKERS.values()),
    ],
    ids=range(9),
)
def test_what_is_no_capture_is_named(write, content, cause):
    assert cause in read(write(content)).file["error"]
