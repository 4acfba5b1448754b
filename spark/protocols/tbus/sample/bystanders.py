"""Traffic on the broker's host that is not TBus."""

from .clock import Script
from .lab import Lab

_METRICS_PORT = 9100
_SCRAPE_SECONDS = 30


def _get(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: broker.example\r\nAccept: */*\r\n\r\n".encode()


def scrape_metrics(lab: Lab, host: int) -> Script:
    while True:
        yield _SCRAPE_SECONDS
        _scrape(lab, host)


def _scrape(lab: Lab, host: int) -> None:
    near, far = lab.dial(host, _METRICS_PORT)
    body = f"load1 {lab.random.uniform(0.1, 0.9):.2f}\n"
    page = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    near.on_open = lambda: near.send(_get("/metrics"))
    far.on_data = lambda _: lab.clock.after(0.008, far.send, page)
    near.on_data = lambda _: near.close()


def probe_with_http(lab: Lab, host: int) -> None:
    """A health check that was pointed at the wrong port, and gives up after a second."""
    socket = lab.dial_broker(host)
    socket.on_open = lambda: socket.send(_get("/health"))
    lab.clock.after(1, socket.close)
