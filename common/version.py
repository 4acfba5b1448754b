"""The toolkit's version, which reports carry as the suite's version."""

VERSION = "0.1.0"
