"""The file: which ones are refused, and that those of version 1 stay readable."""

import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from tbus.codec.extensions.resilient.store import Store, StoreError
from tests.extensions.resilient.session_rig import Client, SessionRig
from tests.generators.python.generated import load
from tests.reference_broker.rig import message, response


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def later(path):
    Store(path, "a broker").close()
    run_sql(path, "PRAGMA user_version = 2")


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (later, "it has version 2, and this release reads up to 1"),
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
    kept = load("_extensions.resilient.kept").Kept(sample("client-v1.sqlite", tmp_path), "sample")
    assert (kept.published, kept.is_connected, kept.session.sent - kept.session.acked) == (2, 1, 1)
    outbox = load("_outbox").Outbox(bulking=False, window=False)
    kept.load_drafts(outbox)
    assert outbox.take().endswith(b"draft")
    inbox = load("_extensions.resilient.inbox").KeptInbox(1 << 20, kept.store)
    inbox.load_filters()
    inbox.load_messages()
    assert [each.payload for each in inbox.lanes["t"].queue] == [b"unhandled"]
