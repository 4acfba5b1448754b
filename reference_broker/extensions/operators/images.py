"""Reads a photograph as a viewer would show it, at the size that the people detector takes."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from .payloads import BadPayload

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")
_MAX_PIXELS = 25_000_000  # a small file can hold a huge image
_TOO_LARGE = f"the image is over the limit of {_MAX_PIXELS} pixels"
_NARROW_RANGE = 1 << 12
_LONGER_SIDE = 640
_SHORTEST_SIDE = 32  # the network's stride


def read_image(payload: bytes) -> NDArray[np.float32]:
    """By row, column and colour (RGB), from 0 to 1. Raises BadPayload."""
    try:
        image = _as_shown(_decoded(payload))
    except UnidentifiedImageError:
        raise BadPayload(f"it is no image in {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError):  # Pillow raises either
        raise BadPayload("the image is damaged or cut short") from None
    except Image.DecompressionBombError:
        raise BadPayload(_TOO_LARGE) from None
    scale = _LONGER_SIDE / max(image.size)
    width, height = (round(side * scale) for side in image.size)
    if min(width, height) < _SHORTEST_SIDE:
        raise BadPayload(f"the image is narrower than 1 to {_LONGER_SIDE // _SHORTEST_SIDE}")
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32)
    return pixels / np.float32(255)


def _decoded(payload: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(payload), formats=_FORMATS)
    if image.width * image.height > _MAX_PIXELS:
        raise BadPayload(_TOO_LARGE)
    # The further frames of a camera's JPEG (MPO) are previews of the first.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise BadPayload("the image is an animation")
    return ImageOps.exif_transpose(image)


def _as_shown(image: Image.Image) -> Image.Image:
    """In RGB, as a viewer shows it. `convert` alone clips 16 bits, and ignores transparency."""
    if image.mode.startswith("I"):
        image = _in_eight_bits(image)
    if "A" in image.getbands() or "transparency" in image.info or image.mode == "P":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _in_eight_bits(image: Image.Image) -> Image.Image:
    samples = np.asarray(image, np.float32)
    black, white = samples.min(), samples.max()
    # A 12-bit or thermal sensor uses so little of the range that it would come out in one shade.
    if not 0 < white - black < _NARROW_RANGE:
        black, white = 0, 0xFFFF
    shades = ((samples - black) * (255 / (white - black))).round().astype(np.uint8)
    shades[samples == image.info.get("transparency", -1)] = 255
    return Image.fromarray(shades)
