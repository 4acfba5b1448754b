"""The topic filters of the extensions `shared` and `operators`."""

from functools import partial

from tbus.codec.wire import LEVEL_SEPARATOR
from tbus.spec.protocols.tbus.extensions.operators import RESUME_PREFIX
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX

from ..core.hooks import FilterMeaning
from ..core.topics import is_plain_filter, matches, specificity


def read_filter(topic_filter: str) -> FilterMeaning:
    if not topic_filter.startswith(SHARE_PREFIX):
        return _unshared(topic_filter)
    # A member of a group gets each message under the message's own topic.
    inner = topic_filter.removeprefix(SHARE_PREFIX).partition(LEVEL_SEPARATOR)[2]
    meaning = _unshared(inner)
    return FilterMeaning(
        rank=(specificity(inner), False, topic_filter),  # just below its plain form
        extensions=("shared", *meaning.extensions),
        matches=meaning.matches or partial(matches, inner),
        is_shared=True,
    )


def _unshared(topic_filter: str) -> FilterMeaning:
    rank = specificity(topic_filter), True, topic_filter
    if is_plain_filter(topic_filter):
        return FilterMeaning(rank)
    # Imported late, so that a plain client does not wait for the grammar.
    from tbus.spec.protocols.tbus.extensions.operators import syntax

    if not syntax.is_operator_filter(topic_filter):
        return FilterMeaning(rank)
    return FilterMeaning(
        rank,
        extensions=("operators",),
        matches=partial(syntax.delivers, topic_filter),
        resume_filter=RESUME_PREFIX + topic_filter,  # OP-23
    )
