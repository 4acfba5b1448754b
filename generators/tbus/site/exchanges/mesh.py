"""How brokers join, and how messages and requests end between them."""

from .exchange import Section
from .recorder import Client, Recorder

MESH = Section("The mesh")
_PUBLISHING, _ASKING = "sensor A B display", "asker A B adder"


def _mesh(recorder: Recorder, far_filter: str | None = None) -> tuple[Client, Client]:
    recorder.broker("A")
    recorder.broker("B", joining="A")
    near, far = recorder.client(recorder.actors[0], "A"), recorder.client(recorder.actors[-1], "B")
    if far_filter:
        far.subscribe(far_filter)
    recorder.forget_setup()
    return near, far


@MESH.exchange("Joining a mesh", "A C B")
def _(recorder: Recorder) -> None:
    """A (`10.0.0.1`) and B (`10.0.0.2`) are neighbours. C is told only of A, and learns of B from
    it (MESH-1).
    """
    recorder.broker("A")
    recorder.broker("B", joining="A")
    recorder.forget_setup()
    recorder.broker("C", joining="A")


@MESH.exchange("A live message across the mesh", _PUBLISHING, "message queued written")
def _(recorder: Recorder) -> None:
    """`display` has subscribed at B. A forwards every message (MESH-2). This one is not stored, so
    it has no number and gets no MSGACK (MESH-3).
    """
    sensor, _ = _mesh(recorder, "lab/#")
    sensor.publish()


@MESH.exchange(
    "A stored message across the mesh", _PUBLISHING, "message new from_neighbor",
    "message stored neighbor_delivered",
)  # fmt: skip
def _(recorder: Recorder) -> None:
    """A stores the message, so it forwards it with a number (MESH-3). B has no subscriber, and
    drops it (MESH-2). A later SUBSCRIBE at B fetches it again (MESH-6), and B's MSGACK lets A
    delete it (MESH-4).
    """
    sensor, display = _mesh(recorder)
    sensor.publish(timeout=60)
    display.subscribe("lab/#")


@MESH.exchange("A request across the mesh", _ASKING, "request relayed response")
def _(recorder: Recorder) -> None:
    """No client of A subscribes to `sum`, so A stores the request and forwards it (MESH-5). The
    ResponseDestination begins with A's id, by which B sends the response back (MESH-7).
    """
    asker, adder = _mesh(recorder, "sum")
    asker.request()
    adder.respond()


@MESH.exchange("A cancel across the mesh", _ASKING, "request relayed cancel")
def _(recorder: Recorder) -> None:
    """The cancel follows the request (MESH-8)."""
    asker, _ = _mesh(recorder, "sum")
    asker.request()
    asker.cancel()


@MESH.exchange("A request that nobody in the mesh answers", _ASKING, "request relayed expired")
def _(recorder: Recorder) -> None:
    """B has delivered it, so A deletes its stored copy (MESH-5). Each broker then forgets the
    request by its own timer, and neither tells the other (REQ-10).
    """
    asker, _ = _mesh(recorder, "sum")
    asker.request(timeout=3)
    recorder.wait(3)
    asker.time_out()


@MESH.exchange("A request with no subscriber in the mesh", _ASKING, "request stored expired")
def _(recorder: Recorder) -> None:
    """B has no subscriber either, so it drops the request and says nothing (MESH-5). A keeps its
    copy until the Timeout runs out (STORE-3).
    """
    asker, _ = _mesh(recorder)
    asker.request(timeout=3)
    recorder.wait(3)
    asker.time_out()


@MESH.exchange("A link breaks under a request", _ASKING, "request relayed response")
def _(recorder: Recorder) -> None:
    """The response finds no way back, and B does not store it. No client is disconnected or told
    (MESH-10).
    """
    asker, adder = _mesh(recorder, "sum")
    asker.request()
    recorder.break_links()
    adder.respond()
