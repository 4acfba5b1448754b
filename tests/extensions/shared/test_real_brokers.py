"""Groups as a user meets them: broker processes, and the generated Python client."""

import contextlib
import itertools
import threading
import time

import pytest

from tests.generators.python.generated import PATIENCE, load
from tests.reference_broker.processes import Process

tbus = load()
GROUP, JOBS = "$share/g/jobs/#", list(range(100))
NUMBERS = itertools.count()


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def start_mesh(stack, count):
    brokers = []
    for _ in range(count):
        first = (
            ["--neighbor-ip", "127.0.0.1", "--neighbor-port", brokers[0].port] if brokers else []
        )
        brokers.append(Process("--extension", "shared,errors", *first))
        stack.callback(brokers[-1].kill)
    for broker in brokers if count > 1 else ():
        broker.await_log("neighbor connected", count - 1)
    return brokers


def connect(stack, broker):
    client = tbus.TBusClient(f"client-{next(NUMBERS)}", port=broker.port, error_replies=True)
    return stack.enter_context(client)


def worker(stack, broker, seconds=0):
    client, done = connect(stack, broker), []

    def work(payload):
        time.sleep(seconds)
        done.append(int(payload))
        return payload

    client.subscribe(GROUP, work)
    return client, done


def catch_up(listener, *senders):
    """A message crosses a link behind all that its broker has sent there before."""
    heard = threading.Semaphore(0)
    listener.subscribe("marker", lambda _: heard.release())
    for sender in senders:
        sender.publish_message("marker", b"")
        assert heard.acquire(timeout=PATIENCE)
    listener.unsubscribe("marker")


def publish(boss, jobs=JOBS):
    for number in jobs:
        boss.publish_message("jobs/a", b"%d" % number)
    boss.flush()


@pytest.mark.parametrize(
    "way",
    ["drain", *(pytest.param(it, marks=pytest.mark.slow) for it in ("disconnect", "unsubscribe"))],
)
def test_a_member_that_retires_finishes_its_work(stack, way):
    [broker] = start_mesh(stack, 1)
    (leaver, first), (stayer, second) = worker(stack, broker, 0.005), worker(stack, broker)
    publish(connect(stack, broker))
    if way == "unsubscribe":
        leaver.unsubscribe(GROUP)
    (leaver.drain if way == "drain" else leaver.disconnect)()
    stayer.drain()
    assert (first, second) == (JOBS[::2], JOBS[1::2])


def test_jobs_run_once_and_evenly_over_three_brokers(stack):
    brokers, seen = start_mesh(stack, 3), []
    workers = [worker(stack, brokers[place]) for place in (0, 1, 1, 1)]
    workers[1][0].subscribe("jobs/#", lambda payload: seen.append(int(payload)))
    boss = connect(stack, brokers[2])
    catch_up(boss, *(client for client, _ in workers))
    publish(boss)
    for client, _ in workers:
        catch_up(client, boss)
    assert [int(boss.request("jobs/a", b"%d" % n)) for n in range(100, 120)] == [*range(100, 120)]
    for client, _ in workers:
        client.drain()
    assert sorted(n for _, done in workers for n in done) == seen == list(range(120))
    assert [len(done) for _, done in workers] == [30] * 4


@pytest.mark.slow
def test_members_come_and_go_on_every_broker_while_jobs_flow(stack):
    brokers, jobs = start_mesh(stack, 3), range(3000)
    workers, boss = [worker(stack, brokers[1])], connect(stack, brokers[0])
    catch_up(boss, workers[0][0])

    def flow():
        for number in jobs:
            boss.publish_message("jobs/a", b"%d" % number, timeout=60)
            time.sleep(0.001)

    thread = threading.Thread(target=flow)
    thread.start()
    while thread.is_alive():
        workers[-1][0].drain()
        workers.append(worker(stack, brokers[len(workers) % 3]))
        time.sleep(0.02)
    deadline = time.monotonic() + PATIENCE
    while sum(len(done) for _, done in workers) < len(jobs) and time.monotonic() < deadline:
        time.sleep(0.05)
    workers[-1][0].drain()
    assert sorted(n for _, done in workers for n in done) == list(jobs)
