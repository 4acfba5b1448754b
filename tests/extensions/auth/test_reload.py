"""Reloading keys and rights, and revoking a token."""

import base64
import signal
import subprocess
import sys

import pytest

from tbus.codec import codec_for
from tbus.codec.tbus.layered import extended_wire
from tbus.reference_broker.errors import CannotStart
from tbus.reference_broker.extensions.auth.revoking import revoke
from tbus.reference_broker.extensions.auth.rights_file import read_rights
from tbus.reference_broker.extensions.auth.tokens import BadToken, Claims, fingerprint_of
from tests.extensions.auth.setting import RIGHTS, AuthRig, command_flags, subscribe, token
from tests.extensions.auth.test_keys import private, usable_forms
from tests.reference_broker.processes import Process
from tests.reference_broker.rig import message, request, response

_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


@pytest.fixture
def rig(tmp_path):
    return AuthRig(tmp_path, "shared")


def without(text, replacement=""):
    assert text in RIGHTS
    return RIGHTS.replace(text, replacement)


def is_thrown_out(peer):
    return [each.reason for each in peer.got()] == [135] and peer.closed


@pytest.mark.parametrize(
    ("rights", "topic_filter"),
    [
        (without("identity.narrow", "identity.renamed"), "b"),
        (without('ids = ["server"]'), "b"),
        (without('subscribe = ["a/#", "b"]'), "a/#"),
        (without('subscribe = ["a/#", "b"]'), "$watch/a/#"),
        (without('groups = ["g", "a"]'), "$share/g/b"),
    ],
    ids=["identity", "id", "subscription", "watching", "group"],
)
def test_a_lost_right_ends_its_connection_and_no_other(rig, rights, topic_filter):
    loser, other = rig.log_in("narrow", "server"), rig.log_in("wide")
    assert subscribe(loser, topic_filter) == subscribe(other, "#") == 0
    rig.reload()
    assert not loser.closed
    rig.reload(rights)
    assert is_thrown_out(loser) and not other.closed


def test_a_neighbor_that_lost_its_right_is_dropped(rig):
    neighbor = rig.log_in("broker", "127.0.0.1:6000", broker_connect=True)
    rig.reload(without("neighbor = true"))
    assert is_thrown_out(neighbor)


def test_a_remembered_route_does_not_outlive_its_right(rig):
    publisher, reader = rig.log_in("narrow"), rig.log_in("wide")
    subscribe(reader, "a")
    publisher.send(message("a"))
    rig.reload(without('publish = ["a/#", "$memoryLimit"]'))
    publisher.send(message("a"))
    assert is_thrown_out(publisher) and len(reader.got()) == 1


@pytest.mark.parametrize(("rights", "count"), [(RIGHTS, 1), (without('answer = ["b"]'), 0)])
def test_an_open_request_is_answered_by_the_rights_of_now(rig, rights, count):
    caller, service = rig.log_in("wide"), rig.log_in("narrow")
    subscribe(service, "b")
    caller.send(request(topic="b"))
    rig.reload(rights)
    service.send(response(service.got()[0]))
    assert len(caller.got()) == count


def test_members_that_go_together_do_not_inherit_each_others_requests(rig):
    members = [rig.log_in("narrow") for _ in range(2)]
    assert [subscribe(each, "$share/g/b") for each in members] == [0, 0]
    rig.log_in("wide").send(request(topic="b", timeout=60))
    members[0].got()
    rig.reload(without('groups = ["g", "a"]'))
    assert is_thrown_out(members[1]) and rig.broker.context.store.match("b")


def test_an_id_that_changes_hands_brings_no_response_along(rig):
    caller, service = rig.log_in("wide", "asker"), rig.log_in("narrow")
    subscribe(service, "b")
    caller.send(request(topic="b", timeout=60))
    caller.drop()
    service.send(response(service.got()[0], b"private"))
    rig.reload(without('ids = ["asker"]').replace('"server"', '"asker"'))
    assert [each.reason for each in rig.knock(token("narrow"), "asker")[1]] == [0]


def test_a_key_is_rotated_without_a_restart(tmp_path):
    (second := tmp_path / "second").write_text("o" * 32)
    rig = AuthRig(tmp_path, auth_secret=[str(tmp_path / "key"), str(second)])
    stayer, (leaver, _) = rig.log_in("admin"), rig.knock(token(key="o" * 32))
    second.write_text("n" * 32)
    rig.reload()
    assert is_thrown_out(leaver) and not stayer.closed
    assert [rig.reason_for(token(key=each * 32)) for each in "on"] == [134, 0]


@pytest.mark.parametrize("broken", ["key", "rights.toml"])
def test_one_bad_file_keeps_all_the_old_ones(rig, broken):
    client = rig.log_in("narrow")
    (rig.folder / "key").write_text("n" * 32)
    (rig.folder / "rights.toml").write_text("version = 2")
    (rig.folder / broken).write_text("")
    with pytest.raises(CannotStart, match=broken):
        rig.reload()
    assert not client.closed and rig.reason_for(token("narrow")) == 0


@pytest.mark.parametrize("by_jti", [False, True])
def test_one_token_is_revoked_and_others_of_its_identity_stay(rig, by_jti):
    texts = [token(jti=it) if by_jti else token(note=it) for it in ("lost", "kept")]
    lost, kept = (rig.knock(text)[0] for text in texts)
    entry = "jti = 'lost'" if by_jti else f"fingerprint = '{fingerprint_of(texts[0])}'"
    rig.reload(f"{RIGHTS}[[revoked]]\n{entry}")
    assert is_thrown_out(lost) and not kept.closed
    assert [rig.reason_for(text) for text in texts] == [134, 0]
    seen = [rig.auth.admits_to_status({"authorization": f"Bearer {text}"}) for text in texts]
    assert seen == [False, True]


def test_a_twin_signature_does_not_escape_revocation(tmp_path):
    rig = AuthRig(tmp_path, key=usable_forms("ES256")["pem"].decode())
    text = token(key=private("ES256"), algorithm="ES256")
    signed, _, signature = text.rpartition(".")
    raw = base64.urlsafe_b64decode(signature + "==")
    raw = raw[:32] + (_P256_ORDER - int.from_bytes(raw[32:])).to_bytes(32)
    twin = f"{signed}.{base64.urlsafe_b64encode(raw).decode().rstrip('=')}"
    assert twin != text and rig.reason_for(twin) == 0
    revoke(fingerprint_of(text), tmp_path / "rights.toml")
    rig.reload()
    assert rig.reason_for(twin) == 134


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_revoking_keeps_the_file_as_its_owner_saved_it(tmp_path, encoding):
    text = "\ufeff" * ("16" in encoding) + RIGHTS.replace("\n", "\r\n") + "# no last newline"
    (path := tmp_path / "rights").write_bytes(text.encode(encoding))
    for _ in range(2):
        revoke("a" * 32, path)
    after = path.read_bytes().decode(encoding.removesuffix("-le").removesuffix("-be"))
    assert after.startswith(text.removeprefix("\ufeff"))
    assert after.count("\r\n[[revoked]]\r\n") == 1
    assert read_rights(path).revokes(Claims("", 1, "a" * 32))


def test_a_held_connection_goes_on_under_a_new_token_of_its_identity(rig):
    logins, held = rig.auth.logins, []
    logins.hold = lambda _, why: held.append(why) is None
    client = rig.log_in("narrow")
    rig.wait(3601)
    assert held == ["the token of narrow has expired"] and not client.closed
    with pytest.raises(BadToken, match="another identity"):
        logins.renew(client.connection, token("admin"))
    logins.renew(client.connection, text := token("narrow", jti="new"))
    assert logins.proof_of(client.connection)["fingerprint"] == fingerprint_of(text)


def test_the_command_and_sighup_revoke_a_token_of_a_real_broker(tmp_path, request):
    broker = Process(*command_flags(tmp_path))
    request.addfinalizer(broker.kill)
    codec = codec_for(None, ("auth",))
    client, text = broker.open(codec), (tmp_path / "guest").read_text().strip()
    connect = extended_wire(codec).Connect
    client.send(connect(client_id="guest", keep_alive=0, has_token=True, token=text))
    assert client.read().reason == 0 and fingerprint_of(text) in broker.await_log("logged in")
    command = [sys.executable, "-m", "tbus.reference_broker.extensions.auth"]
    subprocess.run(
        [*command, "--revoke", "guest", "--rights", "rights.toml"], cwd=tmp_path, check=True
    )
    broker.process.send_signal(signal.SIGHUP)
    assert client.read().reason_string == "the token is revoked"
