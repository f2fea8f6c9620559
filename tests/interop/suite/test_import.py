"""`ringmq store import`, on stores that Apache RocketMQ has just written."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from harness import settings
from harness.client import Client, Pop
from harness.cluster import Cluster
from harness.model import (
    Message,
    Options,
    Received,
    bodies,
    failing,
    numbered,
    timed,
    transactional,
)
from harness.process import attempt, now, ringmq, until
from harness.server import RINGMQ, ROCKETMQ, ROCKETMQ_4, Broker

SLOW_SECONDS = 25
"""The second delay level, which outlasts the old broker."""


@pytest.fixture
def cluster(scratch: Path, product: str, client_name: str) -> Iterator[Cluster]:
    """One broker, of the client's version."""
    if product != RINGMQ:
        pytest.skip("it tests a command of ringmq's")
    old = ROCKETMQ if client_name == "java5" else ROCKETMQ_4
    with closing(Cluster(scratch / f"import-{old}", RINGMQ, [old])) as cluster:
        cluster.brokers[0].config |= settings.OFF_IN_ROCKETMQ | {
            "messageDelayLevel": f"1s {SLOW_SECONDS}s 1h",
            "mappedFileSizeCommitLog": 50_000,
            "mappedFileSizeConsumeQueue": 1000,
            "flushConsumerOffsetInterval": 200,
            "flushDelayOffsetInterval": 200,
            "transactionTimeOut": 500,
            "transactionCheckInterval": 1000,
            "transactionCheckMax": 1000,
        }
        cluster.start()
        yield cluster


def listing(store: Path) -> list[tuple[Path, int, int]]:
    return [
        (path, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(store.rglob("*"))
    ]


def essence(message: Received) -> Received:
    """Without what names the broker or the reading."""
    kept = {name: value for name, value in message.properties.items() if name != "MAX_OFFSET"}
    return replace(
        message,
        consumer="",
        offset_id="",
        store_host="",
        received_at=0,
        prepared_offset=0,
        properties=kept,
    )


def import_store(cluster: Cluster) -> str:
    """Puts ringmq in the place of the stopped broker. Returns what the import has said."""
    old = cluster.brokers[0]
    new = Broker(RINGMQ, old.home.parent / "new" / old.name, cluster.namesrv_addresses)
    new.config |= settings.QUICK | {"transactionCheckMax": 1000}
    new.threads = 2
    store = old.home / "store"
    before = listing(store)
    said = ringmq("store", "import", store, "-c", new.write_config())
    assert listing(store) == before
    until("the old broker to leave the routes", lambda: not cluster.route("TBW102"))
    cluster.brokers[0] = new
    cluster.start()
    return said


def is_saved(broker: Broker, file: str, text: str) -> bool:
    try:
        return text in "".join((broker.home / "store/config" / file).read_text().split())
    except FileNotFoundError:
        return False


@pytest.mark.clients("java4", "java5")
def test_a_consumer_goes_on_where_it_had_stopped(
    quick: Client, cluster: Cluster, topic: str, group: str
) -> None:
    """Version 4 is stopped, and version 5 is killed."""
    old, is_5 = cluster.brokers[0], quick.name == "java5"
    queue, popped = cluster.create_topic(topic, 1)[0], cluster.create_topic(f"{topic}-pop", 1)[0]
    refused = attempt("store", "import", old.home / "store", "--into", old.home / "never")
    assert "RocketMQ is running" in refused.stderr

    producer, flaky = quick.producer(), Options(flaky=True)
    for batch in range(6):
        producer.send(queue, numbered(50, f"b{batch}-"), "batch")
    producer.send(queue, [Message("z" * 5000, "tag", ["key"], 3), timed("soon", DELAY=1)])
    transactor = quick.transactor(f"{group}-shop", Options(hesitant=True))
    decided = [transactional("committed", "commit"), transactional("rolled back", "rollback")]
    transactor.send(topic, [*decided, transactional("open", "unknown", "commit")])
    consumer = quick.push_consumer(topic, group, flaky)
    until("the first messages", lambda: {"soon", "committed"} <= set(bodies(quick.deliveries())))
    until("the delays to be saved", lambda: not is_5 or is_saved(old, "delayOffset.json", "1:1"))
    producer.send(queue, [failing("retried", 1, next_level=2)])
    until("the offset", lambda: cluster.stored_offset(group, queue) == 304)
    consumer.close()

    producer.send(queue, numbered(20, "unread"))
    due = now() + SLOW_SECONDS * 1000
    producer.send(queue, [timed("delayed", DELAY=2), timed("distant", DELAY=3)])
    expected = [*bodies(numbered(20, "unread")), "retried", "delayed", "open"]
    if is_5:
        timers = [timed(body, TIMER_DELIVER_MS=due) for body in ("timer", "recalled")]
        producer.call("recall", topic=topic, key=producer.send(queue, timers)[1].recall_handle)
        expected.append("timer")
        producer.send(popped, numbered(3, "pop"))
        popper = quick.popper(popped, f"{group}-pop")
        popper.ack(popper.take(3, Pop())[0].receipt)
    originals = quick.read(queue, 324)
    drain = f"cluster drain {old.name} -y --quiet-for 0s --timeout 0s -n {cluster.namesrv.address}"
    waiting = attempt(*drain.split()).stderr
    assert all(it in waiting for it in ("unread message", "pending timer", "open trans")), waiting
    if is_5:
        until("the offsets to be saved", lambda: is_saved(old, "consumerOffset.json", "0:304"))
        old.kill()
    else:
        old.stop()

    said = import_store(cluster)
    assert f"{4 if is_5 else 3} pending timers and 1 open transaction" in said, said
    assert ("first of 2 unacknowledged messages" in said) == is_5, said
    transactor.close()
    quick.transactor(f"{group}-shop").send(topic, [transactional("hello", "rollback", "rollback")])
    resumed = quick.push_consumer(topic, group, flaky)

    def all_later() -> list[Received]:
        later = [m for m in quick.deliveries() if m.consumer == resumed.name]
        return later if set(expected) <= set(bodies(later)) else []

    later = until("what was unread or pending", all_later)
    assert sorted(bodies(later)) == sorted(expected)
    assert all(m.store_timestamp >= due for m in later if m.body in ("delayed", "timer"))
    assert list(map(essence, quick.read(queue)[:324])) == list(map(essence, originals))
    assert cluster.max_offset(queue) == 324 + (3 if is_5 else 2)
    if is_5:
        again = quick.popper(popped, f"{group}-pop").take(2, Pop())
        assert bodies(again) == ["pop1", "pop2"]
