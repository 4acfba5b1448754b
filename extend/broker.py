"""For `extension.py` and `flags.py`. In a generated broker, this module is all of `tbus.extend`."""

from tbus.codec.tbus.layered import extended_wire
from tbus.reference_broker.core.lifecycle import Refusal
from tbus.reference_broker.errors import CannotStart
from tbus.reference_broker.options import Flag as Option
from tbus.reference_broker.shell.extension import Extension

__all__ = ["CannotStart", "Extension", "Option", "Refusal", "extended_wire"]
