"""The broker's tie to the toolkit's codec: a standalone broker replaces this file."""

from tbus.codec.wire import *  # noqa: F403
