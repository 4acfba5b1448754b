"""The correct broker, as one layer per rule group. Every other broker is a subclass of it."""

from ..catalog import correct
from .link import Ending, Link, Urgency
from .membership import Membership
from .requests import SEPARATOR, reqack
from .storage import LIMIT_TOPIC, Item

__all__ = ["LIMIT_TOPIC", "SEPARATOR", "Ending", "Item", "Link", "Plain", "Urgency", "reqack"]


@correct
class Plain(Membership):
    """Obeys every MUST and SHOULD, and makes the reference's FREE choices."""
