"""Labels, by which a broker says which shared or operator filters a PUBLISH is for (SUB-12)."""

from urllib.parse import unquote

from tbus.codec.wire import LABEL_PREFIX, LABEL_SEPARATOR, LEVEL_SEPARATOR


def split(labelled_topic: str) -> tuple[list[str], bool, str]:
    """The filters, whether it is for plain filters too, and the topic itself."""
    label, _, topic = labelled_topic.removeprefix(LABEL_PREFIX).partition(LEVEL_SEPARATOR)
    filters = [unquote(each) for each in label.split(LABEL_SEPARATOR) if each]
    return filters, not label.startswith(LABEL_SEPARATOR), topic
