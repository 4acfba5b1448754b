"""Column types, and the `files` table. Users store tables: add columns, and never change one."""

import pyarrow as pa

FORMAT_VERSION = 1

TIME = pa.timestamp("us", "UTC")  # Spark reads nothing finer
TEXT, INTEGER, FLAG, FLOAT = pa.string(), pa.int64(), pa.bool_(), pa.float64()
UNSIGNED_64 = pa.decimal128(20, 0)  # Spark has no unsigned integers
_CLOCK_STEP = pa.struct({"frame": INTEGER, "time": TIME, "seconds": FLOAT, "kind": TEXT})

FILES = pa.schema(
    [
        ("path", TEXT),
        ("frames", INTEGER),
        ("tcp_segments", INTEGER),
        ("tcp_connections", INTEGER),
        ("error", TEXT),
        ("size", INTEGER),
        ("first_time", TIME),
        ("last_time", TIME),
        ("doubled_frames", INTEGER),
        ("clock_steps", pa.list_(_CLOCK_STEP)),
    ]
)
