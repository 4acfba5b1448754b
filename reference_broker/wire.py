"""The broker's only tie to the rest of the toolkit: a standalone broker replaces this file."""

from tbus.codec.wire import *  # noqa: F403
