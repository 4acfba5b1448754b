"""The real detector, in a real broker, on photographs that come with scikit-image."""

import io
from importlib.util import find_spec
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

from tbus.codec.wire import Pingreq, Pingresp
from tbus.reference_broker.errors import CannotStart
from tbus.reference_broker.extensions.operators import people
from tbus.reference_broker.extensions.operators.flags import DEFAULT_MODEL
from tests.extensions.operators.steps import Bench
from tests.reference_broker.processes import Process
from tests.reference_broker.rig import message

PHOTOGRAPHS = Path(find_spec("skimage").origin).parent / "data"


def encoded(image, kind):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def side_by_side(*names):
    both = Image.new("RGB", (512 * len(names), 512))
    for place, name in enumerate(names):
        with Image.open(PHOTOGRAPHS / name) as photograph:
            both.paste(photograph, (512 * place, 0))
    return encoded(both, "JPEG")


def test_people_are_counted_while_the_broker_goes_on(monkeypatch):
    hf_hub_download(DEFAULT_MODEL, "model.safetensors")  # so that no wait below includes it
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # other tests need the cores
    broker = Process("--extension", "operators")
    try:
        subscriber, camera = broker.client("s", "$COUNTPEOPLE/camera/+"), broker.client("camera")
        subscriber.socket.settimeout(120)
        images = [
            (PHOTOGRAPHS / "camera.png").read_bytes(),  # a man, in grey
            b"no image",
            (PHOTOGRAPHS / "chelsea.png").read_bytes(),  # a cat
            side_by_side("astronaut.png", "camera.png"),
        ]
        camera.send(*(message("camera/1", image) for image in images))
        assert subscriber.read().payload == b"1"
        subscriber.send(Pingreq())  # the next image is being worked on
        assert subscriber.read() == Pingresp()
        assert [subscriber.read().payload for _ in range(2)] == [b"0", b"2"]
        assert "no image in JPEG" in broker.await_log("extraction failed")
    finally:
        assert "Traceback" not in broker.kill()


def test_the_model_can_come_from_a_folder(tmp_path):
    with pytest.raises(CannotStart, match="a folder with"):
        Bench(people_model=str(tmp_path))
    (tmp_path / "model.safetensors").symlink_to(hf_hub_download(DEFAULT_MODEL, "model.safetensors"))
    count = Bench(people_model=str(tmp_path)).operators.extraction.extractors["COUNTPEOPLE"]
    assert count(side_by_side("astronaut.png", "coffee.png", "rocket.jpg")) == 1
    people._detector.cache_clear()


def test_a_small_file_with_a_huge_image_is_refused():
    with pytest.raises(ValueError, match="over the limit"):
        people.count(encoded(Image.new("1", (6000, 6000)), "PNG"), DEFAULT_MODEL)
