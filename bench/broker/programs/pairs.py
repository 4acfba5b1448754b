"""One side of requester and responder pairs: pairs.py ask|serve PORT PAIRS

The Python twin of pairs.cpp, which describes the input and the output.
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from tbus_client import TBusClient, TimedOut

Sent = tuple[TBusClient, int, bytes, float]


def collect(sent: SimpleQueue[Sent], count: int) -> tuple[float, float, int]:
    latencies = []
    for _ in range(count):
        client, packet_id, payload, due = sent.get()
        try:
            response = client.await_and_process_response(packet_id, bytes)
        except TimedOut:
            continue
        latencies.append(time.perf_counter() - due)
        if response != payload:
            sys.exit("the wrong response arrived")
    slow = sorted(latencies)[len(latencies) * 99 // 100]
    return 1000 * statistics.fmean(latencies), 1000 * slow, count - len(latencies)


def ask(clients: list[TBusClient], rate: float, count: int) -> tuple[float, float, int]:
    sent: SimpleQueue[Sent] = SimpleQueue()
    with ThreadPoolExecutor(1) as collector:
        outcome = collector.submit(collect, sent, count)
        start = time.perf_counter()
        for number in range(count):
            pair, payload, due = number % len(clients), b"%d" % number, start + number / rate
            if (early := due - time.perf_counter()) > 0:
                time.sleep(early)
            client = clients[pair]
            sent.put((client, client.publish_request(f"pair/{pair}", payload), payload, due))
        return outcome.result()


def main(role: str, port: int, pairs: int) -> None:
    clients = [TBusClient(f"{role}{n}", "127.0.0.1", port, bulking=True) for n in range(pairs)]
    for pair, client in enumerate(clients):
        client.connect_to_broker()
        if role == "serve":
            client.subscribe(f"pair/{pair}", lambda payload: payload)
    print("ready")
    for line in sys.stdin:
        rate, count = line.split()
        print(*ask(clients, float(rate), int(count)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
