"""The lead moves on purpose, under clients that keep their old route."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from harness.client import Client, Producer
from harness.model import Message, Options, Queue, Sent
from harness.process import ringmq, until
from harness.replicas import Controlled
from harness.server import RINGMQ, Broker

pytestmark = pytest.mark.xdist_group("handover")

KEEP_ROUTE = 3_600_000
"""Go cannot be told, but keeps its route for 30 s."""
STEP = 20


@pytest.fixture(scope="module")
def cluster(scratch: Path, product: str) -> Iterator[Controlled]:
    if product != RINGMQ:
        pytest.skip("RocketMQ has no handover")
    with closing(Controlled(scratch / "handover")) as cluster:
        cluster.start()
        yield cluster


def send_until(stop: threading.Event, producer: Producer, queue: Queue) -> list[Sent]:
    """Sends 0, 1, 2 and so on. A send to a named queue is not retried, and a failure is raised."""
    answers: list[Sent] = []
    while not stop.wait(0.01):
        numbers = range(len(answers), len(answers) + 5)
        answers += producer.send(queue, [Message(str(number)) for number in numbers])
    return answers


@pytest.mark.feature("Handover")
@pytest.mark.ringmq_only("RocketMQ has no handover")
def test_a_rolling_handover(client: Client, cluster: Controlled, topic: str, group: str) -> None:
    """Restarts each slave, and then moves the lead."""
    cluster.start()
    queues = cluster.create_topic(topic, 2)
    first = cluster.master
    others = [broker for broker in cluster.brokers if broker != first]
    client.push_consumer(topic, group, Options(orderly=True, route_interval=KEEP_ROUTE))
    producer = client.producer(Options(route_interval=KEEP_ROUTE))
    stop = threading.Event()

    with ThreadPoolExecutor(len(queues)) as threads:
        senders = [threads.submit(send_until, stop, producer, queue) for queue in queues]

        def await_stored_by(master: Broker) -> None:
            seen = len(client.deliveries())

            def flowing() -> bool:
                for sender in senders:
                    if sender.done():
                        sender.result()
                new = [
                    m.queue for m in client.deliveries()[seen:] if m.store_host == master.address
                ]
                return all(new.count(queue) >= STEP for queue in queues)

            until(f"messages that {master.home.name} stored", flowing)

        try:
            await_stored_by(first)
            for broker in others:
                broker.stop()
                cluster.start()
                await_stored_by(first)
            ringmq(*cluster.handover_arguments(others[0]))
            await_stored_by(others[0])
            # The clients still know only the former master, and outlive a slave under the new one.
            others[1].stop()
            cluster.start()
            await_stored_by(others[0])
        finally:
            stop.set()
        answers = [sender.result() for sender in senders]

    got = client.deliveries(sum(len(sent) for sent in answers))
    for queue, sent in zip(queues, answers, strict=True):
        numbers = list(range(len(sent)))
        assert [answer.offset for answer in sent] == numbers
        assert [int(m.body) for m in got if m.queue == queue] == numbers
        assert cluster.max_offset(queue) == len(sent)
