"""Client ids, groups and answering, by version 2 rights and by what version 1 implies."""

import re
import tomllib
from pathlib import Path

import pytest

from tbus.codec.tbus.layered import extended_wire
from tbus.codec.wire import Subscribe
from tests.extensions.auth.setting import AuthRig, subscribe, token
from tests.reference_broker.rig import message, request, response
from tests.site.blocks import DOCS

GROUP = "$share/workers/jobs/#"
ADMIN = "identity.admin.everything = true\nidentity.caller.publish = ['jobs/#']\n"
READS = "subscribe = ['jobs/#']\n"
SPY = f"[identity.spy]\n{READS}"
VERSION_2 = f"""version = 2
{ADMIN}
[identity.service]
answer = ["jobs/#"]
groups = ["workers"]
ids = ["worker", "pool-*"]
[identity.helper]
subscribe = ["jobs/#"]
groups = ["work*", "workers"]
ids = ["pool-*", "pool-helper-*", "*"]
{SPY}"""
# The identity of the real service, and a file in which the spy may only subscribe.
FILES = {
    "version 2": ("service", VERSION_2),
    "it publishes there": ("service", f"[identity.service]\n{READS}publish = ['jobs/#']\n{SPY}"),
    "it publishes results": ("service", f"[identity.service]\n{READS}publish = ['done']\n{SPY}"),
    "it may do anything": ("admin", SPY),
    "it is wide": ("service", f"[identity.service]\npublish = ['#']\nsubscribe = ['#']\n{SPY}"),
    "the spy reads all": ("service", f"[identity.service]\n{READS}{SPY.replace('jobs/', '')}"),
}


def rig_with(folder, rights, *others):
    whole = rights if rights.startswith("version") else f"version = 1\n{ADMIN}{rights}"
    return AuthRig(folder, "shared", *others, rights=whole)


@pytest.fixture(params=FILES)
def scene(request, tmp_path):
    name, rights = FILES[request.param]
    return rig_with(tmp_path, rights), name


def subscriber(rig, identity, topic_filter):
    peer = rig.log_in(identity)
    assert subscribe(peer, topic_filter) == 0
    return peer


def answers(rig, *responders, count=1):
    """Whose response the caller gets each time, if all answer in this order."""
    caller = rig.log_in("caller")
    for number in range(1, count + 1):
        caller.send(request(number, "jobs/a", timeout=60))
        for place, responder in enumerate(responders):
            for seen in responder.got():
                responder.send(response(seen, b"%d" % place))
    return [int(each) for each in caller.payloads()]


def test_an_offline_id_is_kept_for_its_owner(scene):
    rig, owner = scene
    rig.log_in(owner, "worker").drop()
    assert rig.reason_for(token("spy"), "worker") == 135
    assert rig.reason_for(token("spy"), "caller") == rig.reason_for(token("spy"), "caller-1") == 135
    assert rig.reason_for(token(owner), "worker") == 0


@pytest.mark.parametrize("spy_is_first", [False, True])
def test_a_reader_takes_no_job_from_a_group(scene, spy_is_first):
    rig, owner = scene
    spy, member = rig.log_in("spy"), rig.log_in(owner)
    for peer in (spy, member) if spy_is_first else (member, spy):
        peer.send(Subscribe(packet_id=1, topic_filter=GROUP))
    assert spy.got()[-1].reason == 135 and member.got()[-1].reason == 0
    rig.log_in("caller").send(*[message("jobs/a")] * 100)
    assert (len(member.got()), spy.got()) == (100, [])


def test_a_reader_never_beats_the_service_even_while_that_is_away(scene):
    rig, owner = scene
    spy, service = subscriber(rig, "spy", "jobs/#"), subscriber(rig, owner, "jobs/a")
    assert answers(rig, spy, service, count=20) == [1] * 20
    service.drop()
    assert answers(rig, spy) == []
    (service := rig.log_in(owner)).send(Subscribe(packet_id=1, topic_filter="jobs/a"))
    assert service.got()[-1].request
    assert rig.events.count("subscriber may not answer") == 1


@pytest.mark.parametrize(
    ("identity", "granted", "denied"),
    [
        ("spy", ["spy", "spy-1", "shell-0a"], ["spy1", "other", "worker", "pool-1"]),
        ("service", ["worker", "pool-1", "service"], ["worker-1", "pool-helper-1"]),
        ("helper", ["other", "pool-1", "pool-helper-1"], ["worker", "spy", "spy-1"]),
        ("admin", ["worker", "spy", "other"], []),
    ],
)
def test_the_closest_pattern_decides_whose_an_id_is(tmp_path, identity, granted, denied):
    rig = rig_with(tmp_path, VERSION_2)
    reasons = {each: rig.reason_for(token(identity), each) for each in granted + denied}
    assert reasons == dict.fromkeys(granted, 0) | dict.fromkeys(denied, 135)


def test_no_flood_of_ids_makes_the_broker_forget_those_of_another(tmp_path):
    rig = rig_with(tmp_path, SPY)
    rig.log_in("caller", "worker").drop()
    for number in range(300):
        rig.log_in("spy", f"{number:04000}").drop()
    assert rig.reason_for(token("spy"), "worker") == 135
    assert rig.reason_for(token("caller"), f"{0:04000}") == 0  # the memory is bounded


def test_a_member_that_may_not_answer_gets_messages_and_no_requests(tmp_path):
    rig = rig_with(tmp_path, VERSION_2)
    helper, first, second = (subscriber(rig, it, GROUP) for it in ("helper", "service", "service"))
    caller = rig.log_in("caller")
    caller.send(*[message("jobs/a")] * 9)
    assert [len(each.got()) for each in (helper, first, second)] == [3, 3, 3]
    caller.send(*(request(number, "jobs/a") for number in range(1, 11)))
    first.drop()
    assert len(second.got()) == 10


def test_a_reader_may_have_a_group_of_its_own_name(tmp_path):
    rig = rig_with(tmp_path, VERSION_2)
    assert subscribe(rig.log_in("spy"), "$share/spy/jobs/#") == 0
    assert subscribe(rig.log_in("helper"), "$share/spy/jobs/#") == 135


def test_with_errors_a_reader_is_no_responder(tmp_path):
    rig = rig_with(tmp_path, VERSION_2, "errors")
    subscriber(rig, "spy", "jobs/#")
    (caller := subscriber(rig, "caller", "$SYS/errors")).send(request(1, "jobs/a"))
    nobody = extended_wire(rig.codec).RequestState.NO_RESPONDER
    assert [each.request_state for each in caller.got()] == [nobody]


def test_the_manuals_rights_keep_the_auditor_out(tmp_path):
    page = (DOCS / "manual/auth.md").read_text()
    rig = rig_with(tmp_path, page.partition("```toml\n")[2].partition("```")[0])
    shared = "$share/resizers/images/resize"
    worker, audit = rig.log_in("resizer", "worker-1"), rig.log_in("audit")
    assert [subscribe(worker, shared), subscribe(audit, shared)] == [0, 135]
    assert subscribe(audit, "images/#") == 0
    (website := rig.log_in("website")).send(request(1, "images/resize"))
    audit.send(response(audit.got()[0], b"forged"))
    worker.send(response(worker.got()[0], b"true"))
    assert website.payloads() == [b"true"]


class TestVersion1:
    def test_the_files_of_the_last_release_open(self, tmp_path):
        folder = Path(__file__).with_name("released")
        flags = {"auth_secret": [str(folder / "secret.key")]}
        rig = AuthRig(tmp_path, "shared", auth_rights=str(folder / "rights.toml"), **flags)
        admin, guest = (
            rig.knock((folder / f"{name}.jwt").read_text().strip(), f"any id of {name}")[0]
            for name in ("admin", "guest")
        )
        assert subscribe(guest, "$share/g/tbus-conform/subscribe/#") == 0
        assert subscribe(guest, "tbus-conform/publish/#") == 135
        admin.send(request(1, "tbus-conform/subscribe/a"))
        guest.send(response(guest.got()[0], b"answer"))
        assert admin.payloads() == [b"answer"]
        assert "rights inferred from a version 1 file" in rig.events

    @pytest.mark.parametrize("topic_filter", ["jobs/#", GROUP])
    def test_the_only_reader_of_a_topic_is_its_service(self, tmp_path, topic_filter):
        rig = rig_with(tmp_path, f"[identity.service]\n{READS}")
        for monitor in (["#"], ["$watch/jobs/#"], ["$listen/jobs/#", "jobs/#"]):
            admin = rig.log_in("admin")
            assert [subscribe(admin, each) for each in monitor] == [0] * len(monitor)
        assert answers(rig, subscriber(rig, "service", topic_filter), count=3) == [0] * 3

    def test_two_that_publish_and_subscribe_share_a_group(self, tmp_path):
        rights = "".join(f"[identity.{it}]\n{READS}publish = ['jobs/#']\n" for it in "ab")
        rig = rig_with(tmp_path, rights)
        members = subscriber(rig, "a", GROUP), subscriber(rig, "b", GROUP)
        assert answers(rig, *members, count=4) == [0, 1, 0, 1]

    def test_in_a_mesh_the_service_may_be_elsewhere(self, tmp_path):
        rig = rig_with(tmp_path, SPY)
        member, spy = subscriber(rig, "spy", GROUP), subscriber(rig, "spy", "jobs/#")
        neighbor = rig.log_in("admin", "127.0.0.1:6000", broker_connect=True)
        assert member.closed and answers(rig, spy) == []
        assert neighbor.got()[-1].request

    def test_of_two_alike_neither_is_trusted_and_the_log_has_the_lines_to_add(self, tmp_path):
        rights = f"version = 1\n{ADMIN}{SPY}[identity.'jobs@example.org']\n{READS}"
        rig, name = rig_with(tmp_path, rights), "jobs@example.org"
        rig.log_in("spy", "worker").drop()
        service = subscriber(rig, name, "jobs/#")
        assert rig.reason_for(token(name), "worker") == subscribe(service, GROUP) == 135
        assert answers(rig, subscriber(rig, "spy", "jobs/#"), service) == []

        advice = re.findall(rf"add (.*) to \[identity\.'{name}'\]", "\n".join(rig.reasons))
        lines = "\n".join(sorted(set(advice)))
        assert set(tomllib.loads(lines)) == {"ids", "groups", "answer"}
        rig.reload(rights + lines)
        assert rig.reason_for(token(name), "worker") == 0
        assert answers(rig, subscriber(rig, "spy", "jobs/#"), service) == [1]
        (member := rig.log_in(name)).send(Subscribe(packet_id=1, topic_filter=GROUP))
        assert member.got()[0].reason == 0
