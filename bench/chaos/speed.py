"""Messages a second, from the first publish until the last is handled, without faults."""

import time

from bench.broker.run import BenchError
from bench.broker.servers import HOST, free_port, installed

from .faults import judge
from .processes import Processes

# Mosquitto writes a snapshot of its whole state; the question is how often.
AUTOSAVE = {
    "every 30 min (its default)": "",
    "after every change": "autosave_interval 1\nautosave_on_changes true\n",
}


def ours(processes: Processes, count: int) -> float:
    processes.start_broker(port := free_port())
    return _measure(processes, "", port, count)


def mosquitto(processes: Processes, count: int, autosave: str, in_flight: int) -> float:
    count = max(1, count // 20) if autosave else count  # it is slow, and slower as its queue grows
    port, config = free_port(), processes.folder / "mosquitto.conf"
    config.write_text(
        f"listener {port} {HOST}\nallow_anonymous true\nlog_type error\nset_tcp_nodelay true\n"
        f"max_queued_messages 0\nmax_inflight_messages {in_flight}\n"
        "user root\n"  # it is ignored unless we are root, who would lose the right to the folder
        f"persistence true\npersistence_location {processes.folder}/\n{autosave}"
    )
    processes.start("broker", [installed("mosquitto"), "-c", str(config)])
    rate = _measure(processes, "mqtt_", port, count)
    if autosave and not (processes.folder / "mosquitto.db").exists():
        raise BenchError("Mosquitto saved nothing")
    return rate


def _measure(processes: Processes, kind: str, port: int, count: int) -> float:
    processes.await_listener(port)
    processes.start_peer(f"{kind}subscriber", port, count)
    processes.await_subscriber()
    processes.start_peer(f"{kind}publisher", port, count)
    processes.await_progress(count)
    seconds = time.monotonic() - float((processes.folder / "began").read_text())
    if not (verdict := judge(processes.lines(), count)).is_clean:
        raise BenchError(f"without any fault: {verdict}")
    return count / seconds
