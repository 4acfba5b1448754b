"""The real detector, in a real broker. `make test-all` installs the vision extra for it."""

import numpy as np
import pytest
from PIL import Image

from tbus.codec.wire import Pingreq, Pingresp
from tbus.reference_broker.errors import CannotStart
from tbus.reference_broker.extensions.operators.flags import DEFAULT_MODEL, WEIGHTS_FILE
from tests.extensions.operators.photographs import GREY, PHOTOGRAPHS, encoded
from tests.extensions.operators.steps import Bench
from tests.reference_broker.processes import Process
from tests.reference_broker.rig import message

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def weights():
    """Downloaded first, so that no wait in a test includes that."""
    from huggingface_hub import hf_hub_download

    return hf_hub_download(DEFAULT_MODEL, WEIGHTS_FILE)


def counter(folder):
    return Bench(people_model=str(folder)).operators.extraction.extractors["COUNTPEOPLE"]


def side_by_side(*names):
    both = Image.new("RGB", (512 * len(names), 512))
    for place, name in enumerate(names):
        with Image.open(PHOTOGRAPHS / name) as photograph:
            both.paste(photograph, (512 * place, 0))
    return encoded(both, "JPEG")


def test_people_are_counted_while_the_broker_goes_on(monkeypatch, weights):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # other tests need the cores
    broker = Process("--extension", "operators")
    try:
        subscriber, camera = broker.client("s", "$COUNTPEOPLE/camera/+"), broker.client("camera")
        subscriber.socket.settimeout(120)
        images = [
            encoded(Image.fromarray(GREY.astype(np.uint16) * 257), "PNG"),  # a man, in 16 bits
            b"no image",
            (PHOTOGRAPHS / "chelsea.png").read_bytes(),  # a cat
            side_by_side("astronaut.png", "camera.png"),
        ]
        camera.send(*(message("camera/1", image) for image in images))
        assert subscriber.read().payload == b"1"
        assert b"no image in JPEG" in subscriber.read().payload
        subscriber.send(Pingreq())  # the next image is being worked on
        assert subscriber.read() == Pingresp()
        assert [subscriber.read().payload for _ in range(2)] == [b"0", b"2"]
        assert "no image in JPEG" in broker.await_log("extraction failed")
        camera.send(*[message("camera/1", images[-1])] * 3)
        assert subscriber.read().payload == b"2"
        for client in (subscriber, camera):
            client.socket.close()
        broker.process.terminate()  # in the middle of the next image
        assert broker.process.wait(60) == 0
    finally:
        assert "Traceback" not in broker.kill()


def test_the_model_can_come_from_a_folder(tmp_path, weights):
    with pytest.raises(CannotStart, match="a folder with"):
        counter(tmp_path)
    (tmp_path / WEIGHTS_FILE).symlink_to(weights)
    assert counter(tmp_path)(side_by_side("astronaut.png", "coffee.png", "rocket.jpg")) == 1


def test_the_weights_of_another_network_give_no_count(tmp_path):
    from safetensors.numpy import save_file

    save_file({"other": np.zeros(1, np.float32)}, tmp_path / WEIGHTS_FILE)
    with pytest.raises(ValueError, match="does not hold the weights of DETR"):
        counter(tmp_path)(side_by_side("camera.png"))
