"""The client's log: the standard logger with the package's name, and stderr on request."""

import logging
import sys

from tbus.common.text import printable

from .. import package

_LOGGER = logging.getLogger(package.NAME)


class Log:
    def __init__(self, client_id: str, verbose: bool) -> None:
        self._name = printable(client_id, 60)
        self._verbose = verbose

    def info(self, text: str) -> None:
        if self._verbose:
            print(f"{self._name}: {printable(text)}", file=sys.stderr)
        else:
            _LOGGER.info("%s: %s", self._name, printable(text))

    def error(self, text: str, cause: BaseException | None = None) -> None:
        """Reaches stderr unless the application has set logging up otherwise."""
        _LOGGER.error("%s: %s", self._name, printable(text), exc_info=cause)
