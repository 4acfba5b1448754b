"""The flags of `tbus conform` that Direct takes. It is quick to import."""

from tbus.conformance.engine.command_line import Takes

TAKES = Takes(for_any=("--client", "--published-only"))
