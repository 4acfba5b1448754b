"""`tbus route` as a process, and what its status port says."""

import http.client
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from bench.broker.servers import HOST
from bench.router.brokers import PATIENCE, Process, is_listening
from tbus.conformance.transport.spawn import free_port

TBUS = Path(sys.executable).with_name("tbus")

Table = Mapping[str, object]


def toml(ports: Mapping[str, Table], routes: Iterable[tuple[object, ...]], **more: object) -> str:
    """A route is its `from`, its `to`, and perhaps its `filter`."""
    tables = [dict(zip(("from", "to", "filter"), route, strict=False)) for route in routes]
    document = {"version": 1, **more, "routes": tables}
    document |= {f"ports.{name}": table for name, table in ports.items()}
    return "".join(f"{key} = {_inline(value)}\n" for key, value in document.items())


def _inline(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_inline(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list) else json.dumps(value)


class Router(Process):
    def __init__(self, folder: Path, config: str, **environment: object) -> None:
        self.port, self.config = free_port(), folder / "router.toml"
        command = TBUS, "route", self.config, "--http-port", self.port
        super().__init__(folder, *command, XDG_STATE_HOME=folder, **environment)
        self.config.write_text(config)

    def is_ready(self) -> bool:
        return is_listening(self.port)

    def get(self, path: str) -> tuple[int, str]:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def ports(self) -> Any:
        return json.loads(self.get("/health")[1])["ports"]

    def await_health(self) -> None:
        self.wait(lambda: self.get("/health")[0] == 200, "all its ports")

    def count(self, name: str, **labels: str) -> int:
        """The sum of the series `tbus_router_NAME` that have these labels."""
        return sum(
            int(sample.value)
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"tbus_router_{name}" and labels.items() <= sample.labels.items()
        )
