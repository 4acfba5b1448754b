"""The file: which ones are refused, and that those of version 1 stay readable."""

import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tbus.client.core.outbox import Outbox
from tbus.client.extensions.filters import read_filter
from tbus.client.extensions.resilient.client_store import ClientStore
from tbus.client.extensions.resilient.inbox import DurableInbox
from tbus.client.wire_format import WireFormat
from tbus.sessions.paths import default_path
from tbus.sessions.store import Store, StoreError
from tests.extensions.resilient.session_rig import Client, SessionRig
from tests.reference_broker.rig import message, response


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def later(path):
    Store(path, "a broker").close()
    run_sql(path, "PRAGMA user_version = 3")


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (later, "it has version 3, and this release reads up to 2"),
        (lambda path: path.write_text("notes\n" * 100), "it is another kind of file"),
        (lambda path: run_sql(path, "CREATE TABLE t (x)"), "it is another program's database"),
        (lambda path: Store(path, "Bob").close(), "it belongs to Bob, not to a broker"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_left_alone(tmp_path, make, why):
    make(path := tmp_path / "file")
    before = path.read_bytes()
    with pytest.raises(StoreError) as raised:
        Store(path, "a broker")
    assert str(raised.value) == f"cannot use the session store {path}: {why}"
    assert path.read_bytes() == before


def test_a_file_in_use_is_refused_and_is_private(tmp_path):
    with closing(Store(tmp_path / "file", "a broker")), pytest.raises(StoreError, match="in use"):
        Store(tmp_path / "file", "a broker")
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o600


def test_a_commit_that_fails_leaves_nothing_and_is_the_last(tmp_path):
    store = Store(tmp_path / "file", "a broker")
    store.read("PRAGMA max_page_count = 20")
    store.set_fact("small", 1)
    store.set_fact("large", bytes(1 << 20))
    for _ in range(2):
        with pytest.raises(StoreError, match="full"):
            store.commit()
    store.close()
    assert Store(tmp_path / "file", "a broker").fact("small") is None


def test_a_sync_reaches_the_drive_on_macos_too(tmp_path):
    assert Store(tmp_path / "file", "a broker").read("PRAGMA fullfsync") == [(1,)]


def test_a_store_with_content_keeps_to_its_dialect(tmp_path):
    with closing(Store(tmp_path / "file", "a client")) as store:
        for dialect in (b"one", b"other"):
            store.check_dialect(dialect)
            store.commit()
        store.commit_draft(b"packet")
        with pytest.raises(StoreError, match="another dialect"):
            store.check_dialect(b"one")


def test_default_files_are_apart_and_inside_the_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    ids = ["a", "A", "../a", "/a", "a\0", "\N{SNOWMAN}", "x" * 9000, "x" * 9001, "a-h"]
    paths = [default_path("client", each, "h", 1) for each in ids]
    paths.append(default_path("client", "a", "h-h", 1))
    assert len({str(path).lower() for path in paths}) == len(paths)
    for path in paths:
        with closing(Store(path, "a client", is_default=True)):
            assert path.parent == tmp_path / "tbus" and path.exists()
    assert stat.S_IMODE((tmp_path / "tbus").stat().st_mode) == 0o700
    assert list((tmp_path / "tbus").iterdir()) == []  # for they were empty


@pytest.mark.parametrize(
    ("platform", "folder"),
    [("linux", ".local/state"), ("darwin", "Library/Application Support"), ("win32", "Local")],
)
def test_each_system_has_its_usual_state_folder(monkeypatch, platform, folder):
    monkeypatch.setenv("XDG_STATE_HOME", "relative/and/so/ignored")
    monkeypatch.setenv("HOME", "/home/ann")
    monkeypatch.setenv("LOCALAPPDATA", "/home/ann/Local")
    monkeypatch.setattr(sys, "platform", platform)
    assert default_path("broker", "::1", 1).parent == Path("/home/ann", folder, "tbus")


def test_a_state_folder_that_cannot_be_made_names_the_ways_out(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="set XDG_STATE_HOME, or give a file or :memory:"):
        Store(tmp_path / "file/tbus/db", "a broker", is_default=True)


def test_a_forked_child_leaves_the_file_alone_however_it_ends(tmp_path):
    program = """if True:
        import os, sys
        from tbus.sessions.store import Store
        store = Store("db", "a client", is_default=False)
        for ending in (sys.exit, lambda: sys.exit(store.close()), lambda: store.commit_draft(b"")):
            store.commit_draft(b"before")
            if not os.fork():
                ending()
                os._exit(0)
            os.wait()
        store.commit_draft(b"after")
        os._exit(0)
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert b"belongs to the parent process" in done.stderr
    assert Store(tmp_path / "db", "a client").drafted == 4


def sample(name, folder):
    """These were written by the first release. Never make them anew: add others beside them."""
    (folder / name).write_bytes(Path(__file__).with_name(name).read_bytes())
    return str(folder / name)


def test_a_brokers_store_of_version_1_opens(tmp_path):
    rig = SessionRig(sample("broker-v1.sqlite", tmp_path))
    reader, writer = Client("reader", 0), Client("writer", 0)
    reader.sent, reader.received, writer.sent, writer.received = 2, 2, 2, 1
    waiting, asked = reader.link(rig).got()
    assert waiting == message("t", b"waiting")
    reader.send(response(asked, b"answer"), message("t", b"new"))
    assert reader.payloads() == [b"new"]
    assert writer.link(rig).payloads() == [b"answer"]
    assert rig.stored("u") == [message("u", b"stored", timeout=60)]


def test_a_clients_store_of_version_1_opens(tmp_path):
    store = Store(sample("client-v1.sqlite", tmp_path), "the client 'sample'")
    kept = ClientStore(store, WireFormat())
    assert (store.drafted, kept.is_connected, kept.session.sent - kept.session.acked) == (2, 1, 1)
    outbox = Outbox(kept.codec, bulking=False, window=False)
    kept.load_drafts(outbox)
    assert outbox.take().endswith(b"draft")
    inbox = DurableInbox(1 << 20, read_filter, kept, 5, kept.commit, print)
    inbox.load_filters()
    inbox.load_messages()
    assert [each.payload for each in inbox.queues["t"].messages] == [b"unhandled"]
