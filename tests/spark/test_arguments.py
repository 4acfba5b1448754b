import os
import subprocess
from zoneinfo import ZoneInfo

import pytest

from tbus.spark.arguments import read_size, read_time, read_zone
from tests.conformance.running import BIN

NOON_UTC = 1_751_371_200 * 10**9  # 2025-07-01


@pytest.mark.parametrize(
    "text",
    [
        "2025-07-01 14:00",
        " 2025-07-01T14:00:00 ",
        "2025-07-01t12:00z",
        "2025-07-01 08:00-04:00",
        "1751371200",
    ],
)
def test_a_time_is_in_the_zone_unless_it_says_otherwise(text):
    assert read_time("--since", text, ZoneInfo("Europe/Prague")) == NOON_UTC


def test_the_zone_is_the_machines_unless_named(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert read_zone(None).key == "Asia/Tokyo"
    assert read_zone("europe/prague").key == "Europe/Prague"


def test_sizes():
    assert [read_size("", text) for text in ("500", "4k", "1.5 MiB", "1GB")] == [
        500,
        4096,
        3 << 19,
        1 << 30,
    ]


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["gone.pcap"], "gone.pcap does not exist"),
        (["x.pcap", "--since", "last night"], "is not a date and time"),
        (["x.pcap", "--since", "2025-02-02", "--until", "2025-02-01"], "must come before"),
        (["x.pcap", "--timezone", "Europe/Praha"], "such as Europe/Prague"),
        (["x.pcap", "--split-size", "0"], "is not a size"),
        (["x.pcap", "--conf", "fast"], "is not KEY=VALUE"),
        (["x.pcap", "--out", "x.pcap"], "is a file"),
        (["x.pcap", "--protocol", "mqtt", "--fail-on-violation"], "is only for TBus"),
        (["x.pcap"], "Spark needs Java 17"),
    ],
)
def test_a_mistake_gets_one_sentence(tmp_path, arguments, sentence):
    (tmp_path / "x.pcap").touch()
    without_java = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
    done = subprocess.run(
        [BIN / "tbus-analyze", "--out", "result", *arguments],
        cwd=tmp_path,
        env=without_java | {"PATH": ""},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert sentence in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["x.pcap"]
