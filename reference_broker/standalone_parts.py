"""What `tbus-gen broker` builds into its copy. With `--extension`, it writes this module anew."""

from tbus.codec import wire

from .options import Flag
from .shell.extension import Extension

CODEC: wire.Codec = wire.CODEC
EXTENSIONS: dict[str, type[Extension]] = {}
FLAGS: tuple[Flag, ...] = ()
