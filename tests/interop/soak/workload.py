"""Stock clients of one protocol, and a reader on each replica, all writing a history."""

import itertools
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from harness.cluster import Cluster
from harness.driver import Driver
from harness.process import PATIENCE, TimedOut, until
from harness.server import Broker
from soak import probe
from soak.history import Entry, History, Interlude

CHUNK = 5
PAUSE = 0.05
PROBE_TIMEOUT = 1.0
PROGRESS = 20
"""Messages that must be acknowledged, and consumed, between two rounds of faults."""


class Workload(ABC):
    groups: tuple[str, ...]
    """Those that consume the topic."""

    def __init__(self, cluster: Cluster, driver: Driver) -> None:
        """Starts the cluster."""
        self.history = History()
        self._cluster = cluster
        cluster.start()
        self._queues = cluster.create_topic(probe.TOPIC, probe.QUEUES)
        self._serials = itertools.count()
        self._senders_stop = threading.Event()
        self._readers_stop = threading.Event()
        self._threads = ThreadPoolExecutor(32)
        self._senders: list[Future[None]] = []
        self._readers: list[Future[None]] = []
        self._driver = driver

    @abstractmethod
    def _open_senders(self) -> list[Callable[[], None]]:
        """Opens the clients. Each result is called again and again, on a thread of its own."""

    @abstractmethod
    def _take_deliveries(self) -> None:
        """Adds what the consumer has got since the last call to the history."""

    def start(self) -> None:
        repeat, submit = self._repeat, self._threads.submit
        self._senders = [submit(repeat, send, self._senders_stop) for send in self._open_senders()]
        self._readers = [submit(self._follow, broker) for broker in self._cluster.brokers]
        self._readers.append(submit(repeat, self._take_deliveries, self._readers_stop))

    def close(self) -> None:
        self._senders_stop.set()
        self._readers_stop.set()
        self._driver.close()
        self._threads.shutdown()

    def await_progress(self) -> Interlude:
        """Waits until more messages have been both acknowledged and consumed."""
        acknowledged, consumed = len(self.history.acknowledged), len(self.history.consumed)

        def since() -> Interlude:
            return Interlude(
                len(self.history.acknowledged) - acknowledged, len(self.history.consumed) - consumed
            )

        self._await("sends to be acknowledged", lambda: since().acknowledged >= PROGRESS)
        self._await("messages to be consumed", lambda: since().consumed >= PROGRESS)
        return since()

    def takes_a_send(self, broker: Broker) -> bool:
        with suppress(OSError), probe.direct(broker, PROBE_TIMEOUT) as connection:
            if entry := probe.send(connection, 0, self._new_body()):
                self.history.acknowledged.append(entry)
                return True
        return False

    def finish(self) -> None:
        """Stops sending, lets the consumer and the slaves catch up, and reads every replica."""
        self._senders_stop.set()
        for sender in self._senders:
            sender.result()
        self._drain()
        self._readers_stop.set()
        for reader in self._readers:
            reader.result()
        self._take_deliveries()
        ends = [self._cluster.max_offset(queue) for queue in self._queues]
        for broker in self._cluster.brokers:
            self.history.final[broker.home.name] = _contents(broker, ends)

    def _drain(self) -> None:
        cluster = self._cluster
        self._await(
            "the consumer to reach the end of every queue",
            lambda: all(
                cluster.stored_offset(group, queue) == cluster.max_offset(queue)
                for group in self.groups
                for queue in self._queues
            ),
        )

    def _await(self, what: str, done: Callable[[], bool]) -> None:
        def step() -> bool:
            for thread in (*self._senders, *self._readers):
                if thread.done():
                    thread.result()
            return done()

        until(what, step)

    def _new_body(self) -> str:
        serial = next(self._serials)
        body = sys.intern(f"m{serial}".ljust(20 + serial % 200, "."))
        self.history.attempted.add(body)
        return body

    @staticmethod
    def _repeat(step: Callable[[], None], stop: threading.Event) -> None:
        while not stop.wait(PAUSE):
            step()

    def _follow(self, broker: Broker) -> None:
        """Notes what a replica shows, whatever its role: it must never show what may be cut."""
        served = self.history.served[broker.home.name] = []
        cursors = [probe.Cursor(queue) for queue in range(probe.QUEUES)]
        while not self._readers_stop.wait(PAUSE):
            with suppress(OSError), probe.direct(broker, PROBE_TIMEOUT) as connection:
                while not self._readers_stop.wait(2 * PAUSE):
                    for cursor in cursors:
                        for entry in cursor.read(connection):
                            served.append(entry)


def _contents(broker: Broker, ends: list[int]) -> list[Entry]:
    """A replica's queues, once they reach `ends` or it is clear that they will not."""
    queues: list[list[Entry]] = [[] for _ in ends]
    cursors = [probe.Cursor(queue) for queue in range(len(ends))]
    with probe.direct(broker, PATIENCE) as connection:

        def complete() -> bool:
            for cursor in cursors:
                queues[cursor.queue] += cursor.read(connection)
            return all(cursor.offset >= ends[cursor.queue] for cursor in cursors)

        with suppress(TimedOut):  # The checker says what is missing.
            until(f"{broker.home.name} to catch up", complete)
    return [entry for entries in queues for entry in entries]
