from tbus.codec import codec_for
from tbus.codec.layered import extended_wire
from tbus.codec.wire import Connack
from tests.spark.streams.scene import message, request


def test_a_broker_with_extensions_is_not_accused_and_no_token_is_kept(scene):
    scene.codec = codec_for(None, ("auth", "errors"))
    wire, link = extended_wire(scene.codec), scene.open()
    link.client.send(wire.Connect(client_id="c", keep_alive=0, has_token=True, token="secret"))
    link.broker.send(Connack(reason=0))
    link.subscribe("$share/group/jobs/#").broker.send(message("jobs/1"))
    link.client.send(request())
    link.broker.send(wire.Reqack(packet_id=1, request_state=128, reason_string="it failed"))

    result = scene.analyze(extensions=["auth", "errors"])
    assert (result.violations, len(result.packets)) == ([], 7)
    assert "secret" not in repr(result)
    assert {row["rule"] for row in scene.analyze().violations} == {"CLI-1", "WIRE-1"}
