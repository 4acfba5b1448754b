import numpy as np
import pytest
from PIL import Image

from tbus.reference_broker.extensions.operators.images import read_image
from tbus.reference_broker.extensions.operators.payloads import BadPayload
from tests.extensions.operators.photographs import GREY, encoded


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
    plain = read_image(encoded(image, "PNG"))
    assert np.abs(read_image(FORMS[form](image)) - plain).mean() < 0.02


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
            read_image(payload)
