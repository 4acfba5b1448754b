"""Python's collector of cycles, while a batch is worked on."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 50_000  # between two collections; Python's own figure is 700 or 2,000


@contextmanager
def collected_rarely() -> Iterator[None]:
    """A batch makes many objects that live on, and each full collection would walk them all."""
    usual = gc.get_threshold()
    gc.set_threshold(_NEW_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
