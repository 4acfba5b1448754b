"""Counts the people in a photograph. It needs the `vision` extra."""

import io
from functools import cache
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps, UnidentifiedImageError
from safetensors.numpy import load_file

from .detr import Array, Detr
from .extractors import WEIGHTS_FILE

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")
_MOST_PIXELS = 25_000_000  # a small file can hold a huge image
_LONGER_SIDE = 640
_SHORTEST_SIDE = 32  # the network's stride
_PERSON = 1  # among the classes of COCO
_CONFIDENCE = 0.9


def count(payload: bytes, model: Path | str) -> int:
    """`model` is a folder, or a name on Hugging Face."""
    pixels = _read_image(payload)  # first: what is no image must not start a download
    return int((_detector(model).classify(pixels)[:, _PERSON] > _CONFIDENCE).sum())


@cache
def _detector(model: Path | str) -> Detr:
    path = model / WEIGHTS_FILE if isinstance(model, Path) else hf_hub_download(model, WEIGHTS_FILE)
    return Detr(load_file(path))


def _read_image(payload: bytes) -> Array:
    try:
        image: Image.Image = Image.open(io.BytesIO(payload), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"the payload is no image in {', '.join(_FORMATS)}") from None
    if image.width * image.height > _MOST_PIXELS:
        raise ValueError(f"the image is over the limit of {_MOST_PIXELS} pixels")
    image = ImageOps.exif_transpose(image).convert("RGB")
    scale = _LONGER_SIDE / max(image.size)
    width, height = (max(_SHORTEST_SIDE, round(side * scale)) for side in image.size)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32) / 255
