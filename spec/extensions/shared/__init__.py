"""The constants of shared subscriptions."""

SHARE_PREFIX = "$share/"  # then the group's name, a level separator and a filter
NOT_IN_GROUP_NAMES = "#+"
