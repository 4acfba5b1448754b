"""The flags of this extension."""

from tbus.spec.protocols.tbus.extensions.operators import KEYWORD, LAST_VALUE_SECONDS, PARTICIPANTS

from ...options import SIZE, Flag

DEFAULT_MODEL = "facebook/detr-resnet-50"
WEIGHTS_FILE = "model.safetensors"

# fmt: off
FLAGS = (
    Flag("result_topics", str, "NAMING", f"operators: {KEYWORD} writes $A for a wildcard in a"
         f" result's topic, {PARTICIPANTS} what it matched.", KEYWORD),
    Flag("period_zone", str, "ZONE", "operators: the time zone of days and hours.", "UTC"),
    Flag("last_value_seconds", int, "S", "operators: how long a topic's last value counts.",
         LAST_VALUE_SECONDS, 1, 10**9),
    Flag("absence_seconds", int, "S", "operators: how long a statistic goes on for a subscriber"
         " that has left.", 3600, 1, 10**9),
    Flag("max_expressions", int, "N", "operators: the most different filters.", 1024, 1),
    Flag("max_client_expressions", int, "N", "operators: the most filters of one client.", 128, 1),
    Flag("max_expression_topics", int, "N", "operators: the most topics that one statistic keeps"
         " apart; by default, any number.", None, 1),
    Flag("max_window_readings", int, "N", "operators: the most readings that one window keeps"
         " apart; by default, any number.", None, 1),
    Flag("max_buffered", str, SIZE, "operators: the most bytes in all buffers.", "256M", 4096),
    Flag("max_waiting_images", int, "N", "operators: the most payloads that wait for extractors"
         " that have fallen behind.", 16, 1),
    Flag("max_image", str, SIZE, "operators: the largest payload for an extractor.", "8M", 1),
    Flag("extractor", list, "NAME=MODULE:FUNCTION", "operators: add an extractor. Repeatable."),
    Flag("people_model", str, "MODEL", "operators: DETR weights for $COUNTPEOPLE, as a folder or"
         " a name on Hugging Face.", DEFAULT_MODEL),
)
# fmt: on
