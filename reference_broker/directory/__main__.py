from tbus.common.cli import run

from .cli import directory

run("tbus directory", directory)
