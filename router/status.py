"""`/health` and `/metrics`."""

import socket
from collections.abc import Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .kernel import Kernel
from .links import Connection
from .port import Outcome

_BY_ROUTE = {
    "matched": "Events that the route took on",
    "delivered": "Events that all of its destinations confirmed",
    "dead_lettered": "Events that one of its destinations rejected, or did not confirm in time",
    "looped": "Events that were dead-lettered because they kept coming back",
    "retries": "Attempts that failed, and will be repeated",
}


class Status(Collector):
    def __init__(self, kernel: Kernel) -> None:
        self.reload_fault: str | None = None
        self._kernel = kernel
        self._registry = CollectorRegistry()
        self._registry.register(self)

    async def serve(self, listener: socket.socket) -> web.AppRunner:
        app = web.Application()
        app.add_routes([web.get("/health", self._health), web.get("/metrics", self._metrics)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        return runner

    def collect(self) -> Iterator[Metric]:
        kernel = self._kernel
        for what, meaning in _BY_ROUTE.items():
            family = CounterMetricFamily(f"tbus_router_{what}", meaning, labels=["route"])
            for route in kernel.config.routes:
                family.add_metric([route.name], kernel.by_route[route.name, what])
            yield family
        finished = CounterMetricFamily(
            "tbus_router_messages", "Messages that are done with", labels=["port", "outcome"]
        )
        pending = GaugeMetricFamily("tbus_router_pending", "Pending events", labels=["port"])
        size = GaugeMetricFamily("tbus_router_pending_bytes", "Their size", labels=["port"])
        for name, source in kernel.sources.items():
            pending.add_metric([name], source.pending)
            size.add_metric([name], source.pending_bytes)
            for outcome in Outcome:
                finished.add_metric([name, outcome.value], kernel.by_source[name, outcome])
        up = GaugeMetricFamily("tbus_router_port_up", "1 if it works", labels=["port", "role"])
        for each in self._connections():
            up.add_metric([each.port.name, each.ROLE], each.fault is None)
        yield from (finished, pending, size, up)

    def _connections(self) -> list[Connection]:
        return [*self._kernel.sources.values(), *self._kernel.destinations.values()]

    async def _health(self, _: web.Request) -> web.Response:
        ports: dict[str, dict[str, object]] = {
            name: {"status": "unused"} for name in self._kernel.config.ports
        }
        for each in self._connections():
            shown = ports.setdefault(each.port.name, {})
            if shown.get("status") != "down":
                shown |= {"status": "down", "why": each.fault} if each.fault else {"status": "up"}
            shown |= each.port.details()
        is_up = all(shown["status"] != "down" for shown in ports.values())
        report = {"format_version": 1, "status": "up" if is_up else "down", "ports": ports}
        if self.reload_fault:
            report["reload_refused"] = self.reload_fault
        return web.json_response(report, status=200 if is_up else 503)

    async def _metrics(self, _: web.Request) -> web.Response:
        text = generate_latest(self._registry)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})
