"""Moving from Apache Kafka to ringmq with `ringmq mirror`, and back."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.request import urlopen

import pytest

from harness.cluster import Cluster
from harness.driver import LIBRDKAFKA, Driver
from harness.kafka.apache import ApacheKafka
from harness.kafka.client import Consumer, KafkaClient
from harness.kafka.model import Position, Received, Record, numbered, values
from harness.kafka.security import Certificates
from harness.kafka.wire import CODECS, Probe
from harness.process import attempt, spawn, until
from harness.security import ROOT_USER, write_credentials
from harness.server import RINGMQ, free_port

from .helpers import SHARED

pytestmark = [SHARED, pytest.mark.ringmq_only("it runs both servers")]
LEVEL = "The target is level"
STAMP = "ringmq.mirror"
CARRIED = (
    "cleanup.policy",
    "delete.retention.ms",
    "message.timestamp.type",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
)
Await = Callable[[str], str]


@contextmanager
def mirror(home: Path, source: str, target: str, topics: str, *more: object) -> Iterator[Await]:
    """Gives a function that waits for some words in its log. It ends by `kill -9`."""
    home.mkdir(parents=True)
    sides = ["--from", f"kafka://{source}", "--to", f"kafka://{target}", *map(str, more)]
    options = ["--topics", topics, "--interval", "200ms"]
    process = spawn([os.environ["RINGMQ_BIN"], "mirror", *sides, *options], home)

    def logged(words: str) -> str:
        def found() -> str | None:
            log = (home / "output.log").read_text()
            assert process.poll() is None, log
            return log if words in log else None

        return until(f"the mirror in {home} to say {words!r}", found)

    try:
        yield logged
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def old(drivers: Callable[[str], Driver], apache: ApacheKafka) -> Iterator[KafkaClient]:
    address = apache.addresses["PLAINTEXT"]
    with closing(KafkaClient(drivers("kafka4"), address, {}, apache.await_leaders)) as client:
        yield client


def end_of(address: str, topic: str) -> int:
    """Of partition 0, or -1 while there is none."""
    with closing(Probe(address)) as probe:
        return probe.fetch(topic, {0: 0}, partition_bytes=1).partitions[0].end


def await_end(address: str, topic: str, least: int) -> None:
    until(f"offset {least} of {topic}", lambda: end_of(address, topic) >= least)


def content(client: KafkaClient, topic: str, count: int, partitions: int = 1) -> list[Received]:
    """What a reader of committed records gets, by partition."""
    reader = client.consumer(f"{topic}-reader", {"isolation.level": "read_committed"})
    received = reader.assign(*(Position(topic, n) for n in range(partitions))).take(count)
    reader.dismiss()
    ordered = sorted(received, key=lambda record: record.partition)
    return [replace(record, leader_epoch=None) for record in ordered]


def member(client: KafkaClient, group: str, topic: str) -> Consumer:
    config = {"isolation.level": "read_committed", "max.poll.records": 50, "fetch.max.wait.ms": 50}
    return client.consumer(group, config).subscribe(topic)


def consume(client: KafkaClient, group: str, topic: str, count: int) -> list[Received]:
    """Joins, takes at least so many records, commits and leaves."""
    consumer = member(client, group, topic)
    received = consumer.take(count)
    consumer.commit()
    consumer.close()
    return received


def test_a_cluster_moves_in_under_load_and_back(
    old: KafkaClient,
    java: KafkaClient,
    drivers: Callable[[str], Driver],
    apache: ApacheKafka,
    bootstrap: str,
    scratch: Path,
    topic: str,
    group: str,
) -> None:
    home, kafka, chosen = scratch / topic, apache.addresses["PLAINTEXT"], f"{topic}-*"
    busy, cut, table = (f"{topic}-{name}" for name in ("busy", "cut", "table"))
    there, here = old.admin(), java.admin()
    there.create_topic(busy, 2, {"retention.bytes": "1000000000", "max.message.bytes": "500000"})
    there.create_topic(cut, 1, {"message.timestamp.type": "LogAppendTime", "preallocate": "true"})
    compaction = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    there.create_topic(table, 1, compaction)

    producer = old.producer({"compression.type": "zstd", "linger.ms": 20})
    producer.send(cut, numbered(100))
    there.delete_records(Position(cut, 0, 37))
    rows = [Record(f"v{n}", f"k{n % 10}", (("n", str(n)), ("none", None))) for n in range(100)]
    producer.send(table, rows)

    def compacted() -> bool:
        producer.send(table, [Record("tick", "tick")])
        with closing(Probe(kafka)) as probe:
            batches = probe.fetch(table, {0: 0}).partitions[0].batches
        return sum(it.records for it in batches if it.offset < len(rows)) == 10

    until("compaction", compacted)
    there.configure(table, {"min.compaction.lag.ms": "3600000"})

    writer = KafkaClient(drivers(LIBRDKAFKA), kafka)
    transactor, stop = writer.transactor(topic, {"compression.type": "lz4"}), threading.Event()
    committed: list[str] = []

    def load() -> None:
        """Aborts every third transaction, and the last."""
        while not stop.is_set():
            for is_kept in (True, True, False):
                records = numbered(40, f"{'kept' if is_kept else 'lost'}{len(committed)}-", 2)
                transactor.begin()
                transactor.send(busy, records)
                (transactor.commit if is_kept else transactor.abort)()
                committed.extend(values(records) if is_kept else [])

    with closing(writer), ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load)
        try:
            consumer = member(old, group, busy)
            for run in range(3):
                with mirror(home / f"killed-{run}", kafka, bootstrap, chosen):
                    consumer.take(len(consumer.received) + 100)
                    consumer.commit()
                    await_end(bootstrap, busy, end_of(kafka, busy))
            with mirror(home / "last", kafka, bootstrap, chosen) as logged:
                seen = consumer.take(len(consumer.received) + 100)
                consumer.commit()
                consumer.close()
                logged(f"The group {group} can move")
                # The group goes on at ringmq while the producer still writes to Kafka.
                seen += consume(java, group, busy, 100)
                until("more load", lambda: len(committed) > len(seen) + 500 or loading.done())
                stop.set()
                loading.result()
                there.grow(busy, 3)
                until("growth", lambda: len(here.partitions(busy)) == 3)
        finally:
            stop.set()

    with mirror(home / "level", kafka, bootstrap, chosen) as logged:
        log = logged(LEVEL)
    assert log.count("goes without preallocate=true") == 1
    assert "Cannot" not in log, log
    for name, count, partitions in ((busy, len(committed), 3), (cut, 63, 1)):
        assert content(java, name, count, partitions) == content(old, name, count, partitions)
    kept = [it for it in content(java, table, 11) if it.key != "tick"]
    assert kept == [it for it in content(old, table, 11) if it.key != "tick"]
    assert [it.offset for it in kept] == list(range(90, 100))
    for at in (Position(busy, 0), Position(busy, 1), Position(busy, 2), Position(cut)):
        assert java.consumer(group).bounds(at) == old.consumer(group).bounds(at)
    for name in (busy, cut, table):
        ours, theirs = here.configs(name), there.configs(name)
        for config in CARRIED + ("max.message.bytes",) * (name == busy):
            assert ours[config] == theirs[config], (name, config)
    seen += consume(java, group, busy, len(committed) - len(seen))
    assert sorted(values(seen)) == sorted(committed)

    # The way back: Kafka gets what came after the move, and the group's place within that.
    later = [replace(it, timestamp=1000 + n) for n, it in enumerate(numbered(900, "later", 3))]
    java.producer({"batch.size": 1000}).send(busy, later[:600])
    seen += consume(java, group, busy, 130)
    with mirror(home / "back", bootstrap, kafka, chosen) as logged:
        logged(LEVEL)
    java.producer().send(busy, later[600:])
    seen += consume(java, group, busy, 130)
    with mirror(home / "back-again", bootstrap, kafka, chosen) as logged:
        assert "Cannot" not in logged(LEVEL)
    everything = committed + values(later)
    seen += consume(old, group, busy, len(everything) - len(seen))
    assert sorted(values(seen)) == sorted(everything)
    returned, originals = (content(it, busy, len(everything), 3) for it in (old, java))
    assert [(it.partition, it.value, it.timestamp) for it in returned] == [
        (it.partition, it.value, it.timestamp) for it in originals
    ]
    assert sum(STAMP in dict(it.headers) for it in returned) == len(later)


def test_it_outlasts_a_crash_of_the_target_and_notices_a_recreated_topic(
    old: KafkaClient,
    drivers: Callable[[str], Driver],
    apache: ApacheKafka,
    scratch: Path,
    topic: str,
) -> None:
    kafka, metrics = apache.addresses["PLAINTEXT"], f"127.0.0.1:{free_port()}"
    admin, records = old.admin(), numbered(400, "x" * 200, 4)
    admin.create_topic(topic, 5)
    old.producer().send(topic, [Record("gone", partition=4)] * 3)
    admin.delete_records(Position(topic, 4, 3))
    with closing(Cluster(scratch / topic, RINGMQ, [RINGMQ, RINGMQ])) as cluster:
        target = cluster.serve_kafka()
        cluster.start()
        with mirror(
            scratch / topic / "mirror", kafka, target, topic, "--metrics", metrics
        ) as logged:
            logged(LEVEL)
            for codec in CODECS:
                old.producer({"compression.type": codec}).send(topic, records)
                if codec == CODECS[2]:
                    cluster.brokers[1].kill()
            cluster.start()
            count = len(records) * len(CODECS)
            with closing(KafkaClient(drivers("kafka4"), target)) as new:
                assert content(new, topic, count, 5) == content(old, topic, count, 5)
                assert new.consumer(topic).bounds(Position(topic, 4))[1] == 3
                leader = new.admin().nodes()[new.admin().partitions(topic)[0].leader]
            with closing(Probe(leader)) as probe:
                copies = probe.fetch(topic, {0: 0}).partitions[0].batches
            assert {it.codec for it in copies} == set(CODECS)
            no_lag = f'ringmq_mirror_lag_messages{{topic="{topic}"}} 0'.encode()
            until("no lag", lambda: no_lag in urlopen(f"http://{metrics}/metrics").read())

            admin.delete_topic(topic)
            admin.create_topic(topic, 5)
            logged("topic was recreated")


def test_a_topic_with_other_records_is_left_alone(
    old: KafkaClient,
    java: KafkaClient,
    apache: ApacheKafka,
    bootstrap: str,
    scratch: Path,
    topic: str,
) -> None:
    kafka = apache.addresses["PLAINTEXT"]
    old.admin().create_topic(topic, 1, {"retention.ms": "3600000"})
    java.admin().create_topic(topic, 1, {"retention.ms": "7200000"})
    old.producer().send(topic, numbered(5, "theirs"))
    java.producer().send(topic, numbered(3, "ours"))
    for name, sides in (("in", (kafka, bootstrap)), ("out", (bootstrap, kafka))):
        with mirror(scratch / topic / name, *sides, topic) as logged:
            logged("so the target has other records")
            assert LEVEL not in logged("The target stays behind")
    assert (end_of(kafka, topic), end_of(bootstrap, topic)) == (5, 3)
    assert java.admin().configs(topic)["retention.ms"] == "7200000"


def test_offsets_wait_while_the_group_has_members_at_the_target(
    old: KafkaClient,
    java: KafkaClient,
    apache: ApacheKafka,
    bootstrap: str,
    scratch: Path,
    topic: str,
    group: str,
) -> None:
    old.admin().create_topic(topic)
    old.producer().send(topic, numbered(10))
    here, tool = java.admin(), old.consumer(group)
    with mirror(scratch / topic, apache.addresses["PLAINTEXT"], bootstrap, topic) as logged:
        logged(LEVEL)
        consumer = member(java, group, topic)
        consumer.take(10)
        tool.commit(Position(topic, 0, 7, "note"))
        logged("it has members at the target")
        assert here.group_offsets(group) == []
        consumer.close()
        until("the offset", lambda: here.group_offsets(group) == [Position(topic, 0, 7, "note")])


def test_it_signs_in_and_says_what_is_wrong(
    old: KafkaClient,
    apache: ApacheKafka,
    guarded: Cluster,
    certificates: Certificates,
    scratch: Path,
    topic: str,
) -> None:
    old.admin().create_topic(topic)
    old.producer().send(topic, numbered(3))
    home, source, target = scratch / topic, apache.addresses["SASL_SSL"], guarded.serve_kafka()
    root, stranger = (write_credentials(home / it, it) for it in (ROOT_USER, "stranger"))
    access = ["--from-tls-ca", certificates.authority, "--from-credentials", root]
    with mirror(home / "run", source, target, topic, *access, "--to-credentials", root) as logged:
        logged(LEVEL)

    def refusal(to: str, *more: object) -> str:
        sides = ["--from", f"kafka://{source}", "--to", to]
        done = attempt("mirror", "--topics", topic, *sides, *access, *more)
        assert done.returncode != 0
        return done.stderr

    assert "check the user" in refusal(f"kafka://{target}", "--to-credentials", stranger)
    assert "kafkaListenPort" in refusal(guarded.namesrv_addresses)
