"""The constants of this extension. Those of the filter grammar are in `syntax.py`."""

LAST_VALUE_SECONDS = 3600  # OP-7
MEAN_DIGITS = 17  # significant ones: OP-5
NO_INPUT = ("$SYS", "$memoryLimit")  # first levels: OP-15
NO_RESULT_PREFIX = "no result: "  # begins a text that comes in place of a result: OP-19
RESUME_PREFIX = "$resume/"  # ahead of a filter that the client held on an earlier connection: OP-23

# The two ways of naming a result's topic (OP-13), as `$SYS/capabilities` calls them.
KEYWORD = "keyword"
PARTICIPANTS = "participants"
