"""The generated Python client through our broker, beside paho-mqtt through Mosquitto."""

from contextlib import ExitStack
from functools import partial

from bench.broker import servers
from bench.broker.results import Row, Target
from bench.broker.run import BenchError, Run
from bench.broker.servers import MOSQUITTO_SETTINGS
from bench.broker.worker import Worker, python_program, start_worker


def python_client(run: Run) -> None:
    count = 10_000 if run.quick else 30_000
    setups = {"ours": ("tbus", servers.tbus())}
    setups |= {it: ("paho", servers.mosquitto(on)) for it, on in MOSQUITTO_SETTINGS.items()}
    with ExitStack() as stack:
        contenders = {}
        for label, (library, server) in setups.items():
            port = stack.enter_context(server).port
            start = partial(start_worker, run, python_program("messages"), library)
            ends = [stack.enter_context(start(it, port, count)) for it in ("publish", "subscribe")]
            contenders[label] = partial(_messages_per_second, count, *ends)
        rates = run.medians("Python client", contenders)
    peer = max(rates[label] for label in MOSQUITTO_SETTINGS)
    measure, target = "Python client, messages", Target(">=", 3)
    run.report(Row(measure, "/s", rates["ours"], "paho-mqtt", peer, target))


def _messages_per_second(count: int, publisher: Worker, subscriber: Worker) -> float:
    publisher.tell("go")
    [began], [ended, wrong] = publisher.answer(), subscriber.answer()
    if int(wrong):
        raise BenchError(f"{wrong} messages arrived changed or out of order")
    return count / (float(ended) - float(began))
