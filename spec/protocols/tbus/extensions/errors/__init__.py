"""The constants of error replies."""

ERRORS_TOPIC = "$SYS/errors"  # a client opts in by subscribing to it
# A broker asks a neighbour for errors with this filter. It is invalid, so no client can have it
# forwarded, and to a plain neighbour it matches nothing.
NEIGHBOR_FILTER = "$SYS/errors/#/"
NEIGHBOR_PATIENCE_SECONDS = 3  # for the REQACK 2 of a neighbour that may have taken a request
REASON_CHARACTERS = 1024  # of a ReasonString, so many at least are passed on
