"""100,000 messages arrive in queue order, through retries, two rebalances and a broker restart."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from harness.client import Client, Producer
from harness.cluster import Cluster
from harness.driver import Driver
from harness.model import Message, Options, Queue, failing
from harness.process import until

TOTAL = 100_000
QUEUES_PER_BROKER = 8
CHUNK = 100
FAILING_EVERY = 250
# A Go consumer gives up a queue without unlocking it, so its successor waits out the lock's 60 s.
STEP_TIMEOUT = 180


def body(queue: Queue, number: int) -> str:
    return f"{number} {queue.broker} {queue.id} ".ljust(50 + number % 400, chr(97 + number % 26))


def message(queue: Queue, number: int) -> Message:
    text = body(queue, number)
    return Message(text) if number % FAILING_EVERY else failing(text, 1)


class Stream:
    """Sends numbered messages to each queue, up to a movable limit, and checks what arrives."""

    def __init__(self, client: Client, queues: list[Queue]) -> None:
        self.limit = 0.0
        """The share of each queue's messages that may be sent."""
        self.refusals: Counter[str] = Counter()
        """Failed sends, by broker."""
        self.received: Counter[str] = Counter()
        """First successes, by consumer."""
        self._client = client
        self._per_queue = TOTAL // len(queues)
        self._acknowledged: dict[Queue, list[int]] = {queue: [] for queue in queues}
        self._next: Counter[Queue] = Counter()
        self._number_at: dict[tuple[Queue, int], int] = {}
        self._closed = False
        self._threads = ThreadPoolExecutor(len(queues))
        producer = client.producer()
        self._senders = [self._threads.submit(self._send, producer, queue) for queue in queues]

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown()

    def sent(self, broker: str) -> float:
        """The share of its messages that a broker has acknowledged."""
        counts = [len(acks) for queue, acks in self._acknowledged.items() if queue.broker == broker]
        return sum(counts) / (len(counts) * self._per_queue)

    def run_until(self, what: str, done: Callable[[], object]) -> None:
        def step() -> bool:
            for sender in self._senders:
                if sender.done():
                    sender.result()
            self._check_deliveries()
            return bool(done())

        started = time.monotonic()
        try:
            until(what, step, STEP_TIMEOUT)
        finally:
            elapsed = time.monotonic() - started
            print(f"{what}: {elapsed:.1f} s; received {self.received}, refusals {self.refusals}")

    def complete(self) -> bool:
        """Whether every message was acknowledged, and delivered at the offset it was promised."""
        return self.received.total() == TOTAL and all(
            [self._number_at.get((queue, offset)) for offset in offsets]
            == list(range(self._per_queue))
            for queue, offsets in self._acknowledged.items()
        )

    def _send(self, producer: Producer, queue: Queue) -> None:
        offsets = self._acknowledged[queue]
        while len(offsets) < self._per_queue and not self._closed:
            end = min(len(offsets) + CHUNK, int(self.limit * self._per_queue))
            if end <= len(offsets):
                time.sleep(0.05)
                continue
            chunk = [message(queue, number) for number in range(len(offsets), end)]
            sent, error = producer.try_send(queue, chunk)
            assert all(s.status == "SEND_OK" and s.queue == queue for s in sent), sent
            offsets += [s.offset for s in sent]
            if error:
                self.refusals[queue.broker] += 1
                time.sleep(0.3)

    def _check_deliveries(self) -> None:
        for got in self._client.new_deliveries():
            number = int(got.body.split()[0])
            assert got.body == body(got.queue, number)
            assert self._number_at.setdefault((got.queue, got.offset), number) == number, got
            # A lower number is a redelivery, or a send that was repeated after an error.
            assert number <= self._next[got.queue], f"{self._next[got.queue]} was skipped: {got}"
            failed = number % FAILING_EVERY == 0 and got.reconsume_times == 0
            if number == self._next[got.queue] and not failed:
                self._next[got.queue] += 1
                self.received[got.consumer] += 1


@pytest.fixture
def client(client_name: str, scratch: Path, cluster: Cluster) -> Iterator[Client]:
    with (
        closing(Driver(client_name, scratch / f"{client_name}-stream", quick=True)) as driver,
        closing(Client(driver, cluster)) as client,
    ):
        yield client


@pytest.mark.feature("Ordered consumption")
def test_ordered_stream(client: Client, cluster: Cluster, topic: str, group: str) -> None:
    steady, restarted = cluster.brokers
    queues = cluster.create_topic(topic, QUEUES_PER_BROKER)
    first = client.push_consumer(topic, group, Options(orderly=True, flaky=True))
    with closing(Stream(client, queues)) as stream:
        stream.limit = 0.2
        stream.run_until("the first consumer", lambda: stream.received[first.name] > TOTAL / 20)

        second = client.push_consumer(topic, group, Options(orderly=True, flaky=True))

        def second_has_joined() -> int:
            # A trickle keeps new messages coming, however long the hand-over takes.
            stream.limit = min(stream.limit + 0.0001, 0.45)
            return stream.received[second.name]

        stream.run_until("the second consumer", second_has_joined)
        stream.limit = 0.7
        stream.run_until("its share", lambda: stream.received[second.name] > TOTAL / 50)

        stream.run_until("half of the sends", lambda: stream.sent(restarted.name) >= 0.5)
        assert not stream.refusals
        restarted.stop()
        stream.limit = 0.85
        stream.run_until("a refused send", lambda: stream.refusals[restarted.name])
        assert 0.5 <= stream.sent(restarted.name) <= 0.7
        restarted.threads = {3: 2, 2: 4, 4: 3}[restarted.threads]
        cluster.start()
        stream.run_until("sends to resume", lambda: stream.sent(restarted.name) >= 0.8)

        stream.limit = 0.9
        second.close()
        stream.limit = 1
        stream.run_until("every message", stream.complete)
        assert not stream.refusals[steady.name]

    until(
        "the group's offsets to reach the ends",
        lambda: all(cluster.stored_offset(group, q) == cluster.max_offset(q) for q in queues),
    )
