"""Clocks that are set while a capture runs, and pauses that only look like it."""

from struct import pack

import pytest

from tests.spark.capture import variants
from tests.spark.capture.variants import MILLISECOND, SECOND, stepped
from tests.spark.pipeline import analyzed
from tests.spark.streams.scene import START, Scene, assert_row, message


@pytest.fixture
def analyze(write):
    def run(*files, **options):
        paths = (write(variants.pcap(each), str(at)) for at, each in enumerate(files))
        return analyzed(*paths, **options)

    return run


def chatter(folder, hosts=1, pause=0, idle=False):
    """Clients with a keep-alive of 2 s, and where the second half of their traffic begins."""
    scene = Scene(folder)
    for number in range(hosts):
        scene.open(hosts=(f"10.0.1.{number}", "10.0.0.1")).connect(f"c{number}", keep_alive=2)
    talkers = list(scene.links)
    if idle:
        scene.client("idle", keep_alive=1)
    for turn in range(24):
        if turn == 12:
            middle = len(scene.frames)
            scene.wait(pause)
        scene.wait(0.05)
        for link in talkers:
            link.client.send(message())
    if idle:
        scene.links[-1].close()
    return [(frame.time, frame.content) for frame in scene.frames], middle


def with_timestamps(records):
    for time, frame in records:
        option = pack(">III", 0x0101080A, (time - START) // MILLISECOND, 0)
        head = frame[:16] + pack(">H", len(frame) - 2) + frame[18:46] + b"\x80" + frame[47:54]
        yield time, head + option + frame[54:]


def steps(result):
    found = (step for file in result.files for step in file["clock_steps"])
    return [(step["frame"], round(step["seconds"]), step["kind"]) for step in found]


def assert_faultless(result):
    assert_row(result.connections, retransmissions=0, out_of_order=0, gaps=0, client_packets=25)
    assert result.violations == []


@pytest.mark.parametrize("split_size", [1 << 20, pytest.param(700, marks=pytest.mark.slow)])
@pytest.mark.parametrize("seconds", [-3600, 5])
def test_step_is_found_and_undone(tmp_path, analyze, seconds, split_size):
    clean, middle = chatter(tmp_path)
    capture = stepped(list(with_timestamps(clean)), middle, seconds * SECOND)
    result = analyze(capture, split_size=split_size)
    assert_faultless(result)
    assert steps(result) == [(middle + 1, seconds, "step")]


def test_step_between_files_holds_for_all_that_follow(tmp_path, analyze):
    clean, middle = chatter(tmp_path)
    capture = stepped(clean, middle, -5 * SECOND)
    result = analyze(capture[-8:], capture[middle:-8], capture[:middle])
    assert_faultless(result)
    assert steps(result) == [(1, -5, "step")]


@pytest.mark.parametrize("seconds", [-5, 5])
@pytest.mark.slow
def test_one_frame_with_a_wild_time_shifts_no_other(tmp_path, analyze, seconds):
    clean, middle = chatter(tmp_path)
    result = analyze(
        stepped(stepped(clean, middle, seconds * SECOND), middle + 1, -seconds * SECOND)
    )
    assert_faultless(result)
    assert result.connections[0]["last_time"] == analyze(clean).connections[0]["last_time"]


@pytest.mark.slow
def test_frames_written_out_of_order_are_no_step(tmp_path, analyze):
    clean, middle = chatter(tmp_path)
    result = analyze(clean[middle:] + clean[:middle])
    assert_faultless(result)
    assert steps(result) == []


@pytest.mark.parametrize(("hosts", "change"), [(1, list), (3, with_timestamps)])
def test_true_silence_stays_a_violation(tmp_path, analyze, hosts, change):
    result = analyze(list(change(chatter(tmp_path, hosts, pause=2.5)[0])))
    assert [row["rule"] for row in result.violations] == ["CLI-2"] * hosts
    assert steps(result) == []


def test_silence_of_all_hosts_at_once_proves_neither_a_step_nor_a_violation(tmp_path, analyze):
    result = analyze(chatter(tmp_path, hosts=3, pause=5)[0])
    assert (result.violations, steps(result)) == ([], [])


@pytest.mark.slow
def test_client_that_is_silent_too_long_even_without_that_silence_is_named(tmp_path, analyze):
    result = analyze(chatter(tmp_path, hosts=3, pause=5, idle=True)[0])
    assert [(row["rule"], row["client_id"]) for row in result.violations] == [("CLI-2", "idle")]


@pytest.mark.slow
def test_pauses_between_bursts_on_a_timer_are_true_time(tmp_path, analyze):
    capture, middle = chatter(tmp_path, hosts=3)
    for at in (middle - 36, middle, middle + 36):
        capture = stepped(capture, at, 5 * SECOND // 2)
    assert [row["rule"] for row in analyze(capture).violations] == ["CLI-2"] * 9


@pytest.mark.slow
def test_two_clocks_in_one_file_are_no_run_of_steps(tmp_path, analyze):
    clean, _ = chatter(tmp_path)
    mixed = [(time + number % 2 * 3 * SECOND, frame) for number, (time, frame) in enumerate(clean)]
    assert steps(analyze(mixed)) == []


def test_ack_that_no_tcp_would_delay_so_long_proves_a_step(tmp_path, analyze):
    clean, middle = chatter(tmp_path, hosts=3)
    result = analyze(stepped(clean, middle + 1, 5 * SECOND))
    assert (result.violations, steps(result)) == ([], [(middle + 2, 5, "step")])


@pytest.mark.parametrize("seconds", [-3, 3])
@pytest.mark.slow
def test_overlapping_file_is_put_on_the_clock_of_the_first(tmp_path, analyze, seconds):
    clean, middle = chatter(tmp_path)
    result = analyze(clean[: middle + 10], variants.shifted(clean[middle:], seconds * SECOND))
    assert_faultless(result)
    assert steps(result) == [(1, seconds, "offset")]
    times = [[row["time_ns"] for row in each.packets] for each in (result, analyze(clean))]
    assert times[0] == times[1]
