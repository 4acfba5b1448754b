"""The status page, its JSON and the metrics. Only `--http-port` imports the modules here."""

from importlib.util import find_spec

from ..errors import CannotStart

_PACKAGES = {"h11": "h11", "prometheus_client": "prometheus-client"}  # by module


def check_installed() -> None:
    """A generated broker comes without them."""
    if missing := [package for module, package in _PACKAGES.items() if not find_spec(module)]:
        raise CannotStart(f"--http-port needs more packages: pip install {' '.join(missing)}")
