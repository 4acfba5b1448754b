"""A store that is damaged is named as such, and never gives a wrong payload."""

import random
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from tbus.reference_broker.errors import CannotStart
from tbus.sessions import commit_count
from tbus.sessions.schema import COLUMNS
from tbus.sessions.store import Store, StoreError
from tests.extensions.resilient.session_rig import FRAMES, SessionRig
from tests.reference_broker.rig import message


def send(publisher, numbers):
    for number in numbers:
        publisher.send(message("t", b"%d" % number * 200))


@pytest.fixture
def killed(tmp_path):
    """The files of a broker that was killed with 30 messages for a session that is away."""
    (tmp_path / "live").mkdir()
    rig = SessionRig(str(tmp_path / "live/db"))
    rig.session("away", "t").drop()
    send(rig.session("p"), range(30))
    shutil.copytree(tmp_path / "live", tmp_path / "killed")
    rig.store.close()
    return tmp_path / "killed/db"


@pytest.fixture
def stopped(killed):
    return killed.parent.parent / "live/db"


def content(path):
    with closing(Store(path, "a broker")) as store:
        return {table: store.rows(table) for table in COLUMNS}


def change(path, how):
    Path(path).write_bytes(how(Path(path).read_bytes()))


def test_the_files_of_a_killed_broker_are_whole(killed, stopped):
    assert len(content(killed)["frames"]) == len(content(stopped)["frames"]) == 30


@pytest.mark.parametrize("kept", [-1, -600, -4096, 4096, 600, 50, 0])
def test_a_file_that_is_cut_is_refused(stopped, kept):
    change(stopped, lambda data: data[:kept])
    with pytest.raises(CannotStart, match="it is damaged"):
        SessionRig(str(stopped))


def test_a_file_of_version_1_that_is_cut_is_refused(tmp_path):
    shutil.copy(Path(__file__).with_name("broker-v1.sqlite"), path := tmp_path / "db")
    change(path, lambda data: data[:-600])
    with pytest.raises(StoreError, match="cut short"):
        Store(path, "a broker")


@pytest.mark.parametrize(
    "harm",
    [
        lambda log: change(log, lambda data: data[: len(data) // 2]),
        lambda log: change(log, lambda data: data[:-1]),
        lambda log: change(log, lambda data: data[:-9000] + b"flipped" + data[-8993:]),
        Path.unlink,
    ],
    ids=["half", "a-byte", "garbled", "missing"],
)
def test_a_log_that_lost_commits_is_refused_until_the_user_accepts_the_loss(killed, harm):
    harm(Path(f"{killed}-wal"))
    for _ in range(2):
        with pytest.raises(StoreError, match=r"damaged, and has lost the last \d+ of .*db-tally"):
            Store(killed, "a broker")
    Path(f"{killed}-tally").unlink()
    assert len(content(killed)["frames"]) < 30


def test_an_older_copy_is_refused(stopped):
    older = stopped.read_bytes()
    SessionRig(str(stopped)).store.close()
    stopped.write_bytes(older)
    with pytest.raises(StoreError, match="older copy"):
        Store(stopped, "a broker")


def test_a_flipped_bit_is_refused_or_changes_nothing(stopped):
    whole, expected, chance = stopped.read_bytes(), content(stopped), random.Random(1)
    places = [place for place, byte in enumerate(whole) if byte]
    refusals = 0
    for place in chance.sample(places, 150):
        flipped = bytearray(whole)
        flipped[place] ^= 1 << chance.randrange(8)
        stopped.write_bytes(flipped)
        try:
            assert content(stopped) == expected, place
        except StoreError as error:
            assert "damaged" in str(error), place
            refusals += 1
    assert refusals > 100


def test_a_payload_that_is_damaged_while_the_file_is_open_is_not_sent(tmp_path):
    rig = SessionRig(str(tmp_path / "db"))
    away = rig.session("away", "t")
    away.drop()
    send(rig.session("p"), [1])
    rig.store.write("UPDATE frames SET payload = zeroblob(length(payload))")
    with pytest.raises(StoreError, match="damaged"):
        away.link(rig)


@pytest.mark.parametrize("has_rebooted", [False, True])
def test_only_a_power_cut_excuses_the_loss_of_unsynced_commits(tmp_path, monkeypatch, has_rebooted):
    monkeypatch.setattr(commit_count, "_boot", lambda: 1)
    (tmp_path / "live").mkdir()
    with closing(Store(tmp_path / "live/db", "a client")) as store:
        for _ in range(50):
            store.commit_draft(b"draft")
        shutil.copytree(tmp_path / "live", tmp_path / "cut")
    change(tmp_path / "cut/db-wal", lambda data: data[:-1])
    if not has_rebooted:
        with pytest.raises(StoreError, match="lost the last 1 of its 50"):
            Store(tmp_path / "cut/db", "a client")
        return
    monkeypatch.setattr(commit_count, "_boot", lambda: 2)
    with closing(Store(tmp_path / "cut/db", "a client")) as store:
        assert store.drafted == 49 and "lost the last 1 of its 50" in store.warning


def test_a_log_that_lost_only_the_ends_of_handlers_is_refused_too(tmp_path, monkeypatch):
    monkeypatch.setattr(commit_count, "_boot", lambda: 1)
    (tmp_path / "live").mkdir()
    with closing(Store(tmp_path / "live/db", "a client")) as store:
        for row in range(1, 100):
            store.put("inbox", row, "t", b"packet", 0)
        store.commit()
        for row in range(1, 90):
            store.drop_handled(row)
            store.commit()
        for name in ("whole", "cut"):
            shutil.copytree(tmp_path / "live", tmp_path / name)
    assert len(Store(tmp_path / "whole/db", "a client").rows("inbox")) == 10
    change(tmp_path / "cut/db-wal", lambda data: data[: len(data) // 2])
    with pytest.raises(StoreError, match="has lost its last commits"):
        Store(tmp_path / "cut/db", "a client")


@pytest.mark.parametrize("restarts", [0, 1])
def test_the_peers_numbers_show_an_older_copy_though_new_frames_took_them(tmp_path, restarts):
    (tmp_path / "live").mkdir()
    rig = SessionRig(str(tmp_path / "live/db"))
    reader = rig.session("reader", "t", is_extended=True)
    shutil.copytree(tmp_path / "live", tmp_path / "older")
    send(rig.session("p"), range(3))
    assert len(reader.got()) == 3
    rig = SessionRig(str(tmp_path / "older/db"))
    send(rig.session("q"), range(5))
    for _ in range(restarts):
        rig = rig.restarted()
    answer = reader.link(rig).answer
    assert answer.reason == FRAMES.ResetReason.OUT_OF_STEP
    assert "the broker's store has lost 3 frames" in answer.why
