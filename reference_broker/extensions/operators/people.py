"""Counts the people in a photograph. It needs the `vision` extra."""

import atexit
import threading
import traceback
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download

from .flags import WEIGHTS_FILE
from .images import read_image

# The process aborts if Python ends while a thread is inside PyTorch, so the exit waits for that.
_in_torch = threading.Lock()
atexit.register(_in_torch.acquire)


def count(payload: bytes, model: Path | str) -> int:
    """`model` is a folder, or a name on Hugging Face."""
    image = read_image(payload)  # first: a bad image must not start a download
    folder = model if isinstance(model, Path) else _download(model)
    with _in_torch:
        try:
            from . import detr

            return detr.count_people(image, folder)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # freeing a tensor enters PyTorch too
            raise


@cache
def _download(name: str) -> Path:
    return Path(hf_hub_download(name, WEIGHTS_FILE)).parent
