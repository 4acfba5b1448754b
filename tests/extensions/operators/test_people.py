"""The real detector, in a real broker, on photographs that come with scikit-image."""

import io
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

from tbus.codec.wire import Pingreq, Pingresp
from tbus.reference_broker.errors import CannotStart
from tbus.reference_broker.extensions.operators import people
from tbus.reference_broker.extensions.operators.flags import DEFAULT_MODEL
from tbus.reference_broker.extensions.operators.payloads import BadPayload
from tests.extensions.operators.steps import Bench
from tests.reference_broker.processes import Process
from tests.reference_broker.rig import message

PHOTOGRAPHS = Path(find_spec("skimage").origin).parent / "data"
with Image.open(PHOTOGRAPHS / "camera.png") as _photograph:
    GREY = np.asarray(_photograph)


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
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
    finally:
        assert "Traceback" not in broker.kill()


def test_the_model_can_come_from_a_folder(tmp_path):
    with pytest.raises(CannotStart, match="a folder with"):
        Bench(people_model=str(tmp_path))
    (tmp_path / "model.safetensors").symlink_to(hf_hub_download(DEFAULT_MODEL, "model.safetensors"))
    count = Bench(people_model=str(tmp_path)).operators.extraction.extractors["COUNTPEOPLE"]
    assert count(side_by_side("astronaut.png", "coffee.png", "rocket.jpg")) == 1
    people._detector.cache_clear()


def turned(image, kind):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    return encoded(image.rotate(90, expand=True), kind, exif=exif)


def drawn_in_alpha(image):
    return Image.merge("LA", (Image.new("L", image.size), image.point(lambda shade: 255 - shade)))


def in_16_bits(image, factor, offset=0):
    return Image.fromarray(np.asarray(image, np.uint16) * factor + offset)


def with_clear_palette(image):
    black = Image.frombytes("P", image.size, image.tobytes())
    black.putpalette([0, 0, 0] * 255 + [1, 1, 1])
    return encoded(black, "PNG", transparency=bytes(range(255, -1, -1)))


FORMS = {
    "16 bits": lambda image: encoded(in_16_bits(image, 257), "PNG"),
    "12 of 16 bits": lambda image: encoded(in_16_bits(image, 16), "PNG"),
    "thermal": lambda image: encoded(in_16_bits(image, 4, 29_000), "PNG"),
    "16 bits, turned": lambda image: turned(in_16_bits(image, 257), "PNG"),
    "turned": lambda image: turned(image, "JPEG"),
    "grey with alpha": lambda image: encoded(drawn_in_alpha(image), "PNG"),
    "colour with alpha": lambda image: encoded(drawn_in_alpha(image).convert("RGBA"), "WEBP"),
    "palette": lambda image: encoded(image.convert("RGB").quantize(), "BMP"),
    "palette with alpha": with_clear_palette,
    "CMYK": lambda image: encoded(image.convert("CMYK"), "JPEG"),
    "with a preview": lambda image: encoded(image, "MPO", save_all=True, append_images=[image]),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_detector_sees_what_a_viewer_shows(form):
    image = Image.fromarray(GREY[:384:2, ::2])
    plain = people._read_image(encoded(image, "PNG"))
    assert np.abs(people._read_image(FORMS[form](image)) - plain).mean() < 0.02


def test_an_image_that_would_give_a_wrong_count_is_refused():
    grey = Image.fromarray(GREY)
    for why, payload in [
        ("over the limit", encoded(Image.new("1", (6000, 6000)), "PNG")),
        ("cut short", encoded(grey, "JPEG")[:5000]),
        ("cut short", encoded(grey, "PNG")[:5000]),
        ("no image in", encoded(grey.convert("F"), "TIFF")),
        ("animation", encoded(grey, "PNG", save_all=True, append_images=[grey.rotate(90)])),
        ("narrower", encoded(grey.resize((5000, 100)), "JPEG")),
    ]:
        with pytest.raises(BadPayload, match=why):
            people.count(payload, DEFAULT_MODEL)
