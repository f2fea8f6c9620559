"""The workload of Kafka's transactions: writers, copiers and `read_committed` consumers.

Java 4 speaks the second version of the transaction protocol, and Java 2.3 the first. A copier is a
consume-transform-produce loop. It reads the whole topic, and adds a copy of each original to it.
"""

import itertools
import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness.cluster import Cluster
from harness.driver import KAFKA_JAVA, Driver
from harness.kafka.client import Config, Consumer, KafkaClient, Producer
from harness.kafka.model import Position, Received, Record
from harness.model import ClientError
from harness.process import PATIENCE
from soak import probe
from soak.history import End, Entry, History, Interlude, Mark, Transaction
from soak.workload import CHUNK, PAUSE, Workload

_REQUEST_TIMEOUT = 1.5
_PRODUCER: Config = {
    "request.timeout.ms": int(1000 * _REQUEST_TIMEOUT),
    "delivery.timeout.ms": 8000,
    "max.block.ms": 5000,
    "transaction.timeout.ms": 15_000,
    "batch.size": 500,
    "linger.ms": 0,
}
_CONSUMER: Config = {
    "isolation.level": "read_committed",
    "request.timeout.ms": 3000,
    "default.api.timeout.ms": 3000,
    "fetch.max.wait.ms": 100,
}
_ABORTS = 0.25
_FENCED = 0.03
"""The share of transactions whose producer is replaced, and then tries to commit all the same."""
_COPY = "copy of "
_QUEUES = range(probe.QUEUES)


class _Transactor:
    """One transactional id. After any error, a new producer takes it over."""

    def __init__(self, name: str, client: KafkaClient, history: History) -> None:
        self.name = name
        self.commits = self.aborts = 0
        self._client = client
        self._history = history
        self._first_version = client.name == "kafka2"
        self._producer: Producer | None = None
        self._serials = itertools.count()

    def settle(self) -> bool:
        """Ends whatever its last producer left open."""
        self._retire()
        with suppress(ClientError):
            self._ready()
        return self._producer is not None

    def _retire(self) -> None:
        if self._producer:
            self._producer.dismiss()
        self._producer = None

    def _ready(self) -> Producer:
        if not self._producer:
            self._producer = self._client.producer({**_PRODUCER, "transactional.id": self.name})
            try:
                self._producer.init_transactions()
            except ClientError:
                self._retire()
                raise
        return self._producer

    def _transact(self, fill: Callable[[Producer, str], None]) -> bool:
        """Runs one transaction. True if it is known to be committed."""
        producer, name = self._ready(), f"{self.name}/{next(self._serials)}"
        transaction = self._history.transactions[name] = Transaction(self.name)
        started, dice = time.monotonic(), random.random()
        try:
            producer.begin()
            fill(producer, name)
            if dice < _ABORTS:
                producer.abort()
                self.aborts += 1
            else:
                if dice > 1 - _FENCED:
                    self._producer = None
                    self._ready()
                transaction.end = End.UNKNOWN
                producer.commit()
                transaction.end = End.COMMITTED
                self._history.acknowledged.extend(transaction.stored)
                self.commits += 1
        except ClientError:
            if producer is self._producer:
                self._retire()
        if producer is not self._producer:
            producer.dismiss()
        elif self._first_version and time.monotonic() - started > _REQUEST_TIMEOUT:
            # A request may have been repeated. In this version, only a new epoch keeps the first
            # from arriving late and taking effect in the next transaction.
            self._retire()
        return transaction.end == End.COMMITTED

    def _send(self, producer: Producer, name: str, bodies: list[str]) -> None:
        transaction = self._history.transactions[name]
        transaction.bodies += bodies
        records = [Record(body, partition=random.choice(_QUEUES)) for body in bodies]
        for sent, body in zip(producer.send(probe.TOPIC, records), bodies, strict=True):
            if sent.offset >= 0:  # The answer to a repeated batch need not say where it is.
                transaction.stored.append(Entry(sent.partition, sent.offset, body))


class _Writer(_Transactor):
    def write(self, new_body: Callable[[], str]) -> None:
        def fill(producer: Producer, name: str) -> None:
            for _ in range(random.randint(1, 2)):
                self._send(producer, name, [new_body() for _ in range(random.randint(1, CHUNK))])
                time.sleep(random.uniform(0, PAUSE))

        with suppress(ClientError):
            self._transact(fill)


class _Copier(_Transactor):
    def __init__(self, name: str, client: KafkaClient, history: History) -> None:
        super().__init__(name, client, history)
        self.reached = dict.fromkeys(_QUEUES, 0)
        """Its group's offsets, as last committed or read."""
        self._consumer = client.consumer(name, _CONSUMER)
        self._in_place = False
        for queue in _QUEUES:
            history.marks[name, queue] = []

    def copy(self) -> None:
        try:
            self._ready()
            if not self._in_place:
                self._consumer.assign(*self.read_offsets())
            elif not self._first_version:
                # The next commit would hide the loss of the last. Java 2.3 cannot ask to wait for
                # a commit's markers, so it reads only after an abort or with a new producer.
                self.read_offsets()
            self._in_place = False
            records = _poll(self._consumer, 100)
            self._in_place = not records or self._transact(partial(self._fill, records))
            if self._in_place:
                self.reached |= {it.partition: it.offset + 1 for it in records}
        except ClientError as error:
            if _is_client_bug(self._client, error):
                self._consumer.dismiss()
                self._consumer = self._client.consumer(self.name, _CONSUMER)
                self._in_place = False

    def read_offsets(self) -> list[Position]:
        positions = []
        for queue in _QUEUES:
            start = Position(probe.TOPIC, queue, 0)
            found = self._consumer.committed(start) or start
            self._history.marks[self.name, queue].append(Mark(found.offset, found.metadata, True))
            self.reached[queue] = found.offset
            positions.append(found)
        return positions

    def _fill(self, records: list[Received], producer: Producer, name: str) -> None:
        bodies = [sys.intern(it.value or "") for it in records]
        sources = {
            sys.intern(f"{_COPY}{body.rstrip('.')} #{n} in {name}"): body
            for n, body in enumerate(bodies)
            if not body.startswith(_COPY)
        }
        self._history.transactions[name].sources = sources
        self._history.attempted.update(sources)
        self._send(producer, name, list(sources))
        ends = {it.partition: it.offset + 1 for it in records}
        for queue, end in ends.items():
            self._history.marks[self.name, queue].append(Mark(end, name))
        positions = [Position(probe.TOPIC, queue, end, name) for queue, end in ends.items()]
        producer.send_offsets(positions, self.name if self._first_version else self._consumer)


class _Reader:
    """Reads every queue from its start, without a group."""

    def __init__(self, name: str, client: KafkaClient, history: History) -> None:
        self._name = name
        self._client = client
        self._history = history
        history.polled[name] = []
        self._consumer = self._open()

    def read(self) -> None:
        try:
            records = _poll(self._consumer, 10)
        except ClientError as error:
            if not _is_client_bug(self._client, error):
                raise
            self._consumer.dismiss()
            self._consumer = self._open()
            return
        entries = [Entry(it.partition, it.offset, sys.intern(it.value or "")) for it in records]
        self._history.polled[self._name] += entries
        self._history.consumed += entries

    def _open(self) -> Consumer:
        ends = {it.queue: it.offset + 1 for it in self._history.polled[self._name]}
        starts = [Position(probe.TOPIC, queue, ends.get(queue, 0)) for queue in _QUEUES]
        return self._client.consumer(self._name, _CONSUMER).assign(*starts)


def _is_client_bug(client: KafkaClient, error: ClientError) -> bool:
    """Java 2.3.1 throws if a broker that is behind omits the leader that it knows (KAFKA-9261).

    It drops the other responses that it had in hand, so the consumer has to be replaced.
    """
    return client.name == "kafka2" and "NullPointerException" in str(error)


def _poll(consumer: Consumer, millis: int) -> list[Received]:
    records = consumer.poll(millis)
    consumer.received.clear()
    return records


class TransactionWorkload(Workload):
    def __init__(self, home: Path, cluster: Cluster) -> None:
        self._drivers = [Driver(name, home / name) for name in KAFKA_JAVA]
        self._clients = [KafkaClient(driver, cluster.serve_kafka()) for driver in self._drivers]
        super().__init__(cluster, self._drivers[0])
        self._writers: list[_Writer] = []
        self._copiers: list[_Copier] = []
        self._consumers: list[_Reader] = []

    def close(self) -> None:
        for driver in self._drivers:
            driver.close()
        super().close()

    def await_progress(self) -> Interlude:
        """Also waits until each producer has committed again, and has ever aborted."""
        for each, before in [(it, it.commits) for it in (*self._writers, *self._copiers)]:
            self._await(f"{each.name} to commit and abort", partial(_has_gone_on, each, before))
        return super().await_progress()

    def _open_senders(self) -> list[Callable[[], None]]:
        for client in self._clients:
            for n in range(2):
                self._writers.append(_Writer(f"{client.name}-writer-{n}", client, self.history))
            self._copiers.append(_Copier(f"{client.name}-copier", client, self.history))
            self._consumers.append(_Reader(f"{client.name}-consumer", client, self.history))
        senders: list[Callable[[], None]] = [copier.copy for copier in self._copiers]
        return senders + [partial(writer.write, self._new_body) for writer in self._writers]

    def _take_deliveries(self) -> None:
        for reader in self._consumers:
            reader.read()

    def _drain(self) -> None:
        """Markers hide the ends of the queues, so plain messages show who has got there."""
        for each in (*self._writers, *self._copiers):
            self._await(f"a new producer for {each.name}", each.settle)
        last = [self._send_plain(queue) for queue in _QUEUES]
        for copier in self._copiers:
            self._await(f"{copier.name} to reach the end", partial(_has_copied, copier, last))
            self._await(f"a new producer for {copier.name}", copier.settle)
            self._await(f"the offsets of {copier.name}", partial(_has_read_offsets, copier))
        ends = [self._send_plain(queue) for queue in _QUEUES]
        self.history.epilogue.update(entry.body for entry in ends)
        self._await(
            "the consumers to reach the end of every queue",
            lambda: all(set(ends) <= set(entries) for entries in self.history.polled.values()),
        )

    def _send_plain(self, queue: int) -> Entry:
        with probe.direct(self._cluster.broker_of(self._queues[queue]), PATIENCE) as connection:
            entry = probe.send(connection, queue, self._new_body())
        assert entry, "the master refused a send after the last fault"
        self.history.acknowledged.append(entry)
        return entry


def _has_gone_on(transactor: _Transactor, commits: int) -> bool:
    return transactor.commits > commits and transactor.aborts > 0


def _has_copied(copier: _Copier, last: list[Entry]) -> bool:
    copier.copy()
    return all(copier.reached[entry.queue] > entry.offset for entry in last)


def _has_read_offsets(copier: _Copier) -> bool:
    with suppress(ClientError):
        return bool(copier.read_offsets())
    return False
