from tbus.codec.wire import Subscribe
from tests.extensions.shared.mesh_rig import Mesh
from tests.reference_broker.rig import message, request, response

GROUP, SHARED = "$share/g/t", ("shared",)


def counts(groups):
    return [sum(len(member.got()) for member in group) for group in groups]


def test_a_message_reaches_a_member_on_each_broker_and_a_request_stays_here():
    mesh = Mesh(SHARED, SHARED)
    groups = [[rig.subscriber(GROUP) for _ in range(2)] for rig in mesh.rigs]
    publisher = mesh.rigs[0].client()
    for packet, expected in ((message(), [1, 1]), (request(), [1, 0])):
        publisher.send(packet)
        mesh.carry()
        assert counts(groups) == expected


def test_a_request_from_a_broker_without_members_reaches_one_on_each_other():
    mesh = Mesh((), SHARED, SHARED)
    groups = [[rig.subscriber(GROUP) for _ in range(2)] for rig in mesh.rigs[1:]]
    requester = mesh.rigs[0].client()
    requester.send(request())
    mesh.carry()
    for first, _ in groups:
        first.send(response(*first.got(), b"done"))
    mesh.carry()
    assert (requester.payloads(), counts(groups)) == ([b"done"], [0, 0])


def test_a_joining_member_fetches_what_a_plain_neighbor_stored():
    mesh = Mesh((), SHARED)
    plain, sharing = mesh.rigs
    plain.client().send(message("a/b", b"m", timeout=9), request(1, "a/c", timeout=9, payload=b"r"))
    mesh.carry()
    member = sharing.client()
    member.send(Subscribe(packet_id=1, topic_filter="$share/g/a/#"))
    mesh.carry()
    assert [each.payload for each in member.got()[1:]] == [b"m", b"r"]
    assert plain.stored("a/#") == []
