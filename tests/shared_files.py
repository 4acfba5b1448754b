"""What many tests need: the checkout, its vectors, and a way to say that something is missing."""

import json
import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]


def unavailable(reason):
    """Skip the running test, except in CI, where everything must be there."""
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(reason)


def read_vectors(kind):
    """The vectors that have the key `kind`: "packet" or "malformed"."""
    lines = (CHECKOUT / "spec/protocols/tbus/vectors.jsonl").read_text("utf-8").splitlines()
    vectors = [json.loads(line) for line in lines]
    assert all(("packet" in vector) != ("malformed" in vector) for vector in vectors)
    chosen = [vector for vector in vectors if kind in vector]
    assert chosen
    return chosen
