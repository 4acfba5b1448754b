"""Photographs that come with scikit-image."""

import io
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

PHOTOGRAPHS = Path(find_spec("skimage").origin).parent / "data"
with Image.open(PHOTOGRAPHS / "camera.png") as _photograph:
    GREY = np.asarray(_photograph)


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()
