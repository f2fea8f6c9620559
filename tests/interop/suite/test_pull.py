"""Pull and lite pull consumers, out-of-range answers, long polling and tag filters."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import BINARY_CODEC, JAVA, STOCK
from harness.model import Message, Options, Pulled, Queue, bodies, numbered
from harness.remoting import Frame, Request, Response

MAY_SUSPEND = 2
INLINE_SUBSCRIPTION = 4


def answer(pulled: Pulled) -> tuple[str, int, int, int]:
    return pulled.status, pulled.next, pulled.min, pulled.max


def pull_directly(cluster: Cluster, queue: Queue, group: str, offset: int, hold: int = 0) -> Frame:
    """For the pulls that no client will make. `hold` is in milliseconds."""
    return cluster.broker_of(queue).call(
        Request.PULL,
        consumerGroup=group,
        topic=queue.topic,
        queueId=queue.id,
        queueOffset=offset,
        maxMsgNums=32,
        sysFlag=INLINE_SUBSCRIPTION | (MAY_SUSPEND if hold else 0),
        commitOffset=0,
        suspendTimeoutMillis=hold,
        subscription="*",
        subVersion=0,
        expressionType="TAG",
    )


@pytest.mark.feature("Pull consumers")
def test_pull_in_pages(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    client.producer().send(queue, numbered(25))
    cluster.await_readable(queue, 25)
    consumer = client.pull_consumer(queue.topic, group)
    for start, end in [(0, 10), (10, 20), (20, 25), (3, 13)]:
        page = consumer.pull(queue, start, 10)
        assert answer(page) == ("FOUND", end, 0, 25)
        assert bodies(page.messages) == bodies(numbered(25)[start:end])


@pytest.mark.clients(*STOCK, *BINARY_CODEC)
@pytest.mark.feature("Lite pull consumers")
def test_lite_pull(client: Client, cluster: Cluster, topic: str, group: str) -> None:
    queues = cluster.create_topic(topic, 2)
    producer = client.producer()
    for queue in queues:
        producer.send(queue, numbered(25))
    got = client.lite_consumer(topic, group).take(100)
    for queue in queues:
        assert bodies([m for m in got if m.queue == queue]) == bodies(numbered(25))


def test_pull_past_the_end(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    consumer = client.pull_consumer(queue.topic, group)
    assert answer(consumer.pull(queue, 5)) == ("OFFSET_ILLEGAL", 0, 0, 0)
    client.producer().send(queue, numbered(3))
    cluster.await_readable(queue, 3)
    assert answer(consumer.pull(queue, 4)) == ("OFFSET_ILLEGAL", 3, 0, 3)


@pytest.mark.clients(*JAVA)  # Go would wait for 20 s.
def test_pull_at_the_end(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    consumer = client.pull_consumer(queue.topic, group)
    assert answer(consumer.pull(queue, 0)) == ("NO_NEW_MSG", 0, 0, 0)
    client.producer().send(queue, numbered(3))
    cluster.await_readable(queue, 3)
    assert answer(consumer.pull(queue, 3)) == ("NO_NEW_MSG", 3, 0, 3)


@pytest.mark.clients("java5")
def test_pull_before_the_start(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    """Until messages expire, only a negative offset is too small."""
    client.producer().send(queue, numbered(3))
    cluster.await_readable(queue, 3)
    response = pull_directly(cluster, queue, group, -1)
    assert response.code == Response.OFFSET_MOVED
    offsets = [response.fields[name] for name in ("nextBeginOffset", "minOffset", "maxOffset")]
    assert offsets == ["0", "0", "3"]


def test_pull_from_a_missing_queue(cluster: Cluster, queue: Queue, group: str) -> None:
    no_topic = Queue(f"{queue.topic}-absent", queue.broker, 0)
    no_queue = Queue(queue.topic, queue.broker, 1)
    assert pull_directly(cluster, no_topic, group, 0).code == Response.NO_TOPIC
    assert pull_directly(cluster, no_queue, group, 0).code == Response.INVALID_PARAMETER


def test_long_poll_expires(cluster: Cluster, queue: Queue, group: str) -> None:
    started = time.monotonic()
    response = pull_directly(cluster, queue, group, 0, hold=1000)
    assert (response.code, response.fields["nextBeginOffset"]) == (Response.PULL_NOT_FOUND, "0")
    assert time.monotonic() - started > 0.9


@pytest.mark.feature("Long polling")
def test_long_poll_wakes_only_for_its_tag(
    client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    producer = client.producer()
    consumer = client.pull_consumer(queue.topic, group, Options(tags="wanted"))
    with ThreadPoolExecutor() as threads:
        # The other tag may rightly end a poll: by arriving before it, or at the sweep that
        # RocketMQ makes every 5 s. A broker that wakes for any tag ends them all.
        offset = 0
        for _ in range(5):
            poll = threads.submit(consumer.pull, queue, offset, block=True)
            assert not wait([poll], 0.4).done, poll.result()
            [last] = producer.send(queue, [Message("no", "other")])
            if not wait([poll], 0.6).done:
                [last] = producer.send(queue, [Message("yes", "wanted")])
                woken = poll.result(10)  # It would expire after 20 s.
                if woken.status == "FOUND":
                    assert (bodies(woken.messages), woken.next) == (["yes"], offset + 2)
                    return
            offset = last.offset + 1
            cluster.await_readable(queue, offset)
        pytest.fail("no poll both outlasted another tag and returned its own")


@pytest.mark.feature("Tag filters")
def test_pull_filters_by_tag(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    tags = ["A", "B", "", "C", "A", "B"]
    client.producer().send(queue, [Message(f"{tag}{n}", tag) for n, tag in enumerate(tags)])
    cluster.await_readable(queue, 6)

    some = client.pull_consumer(queue.topic, group, Options(tags="A || C")).pull(queue, 0)
    assert (bodies(some.messages), some.next) == (["A0", "C3", "A4"], 6)
    # Clients filter too, but only a broker that filters gives this status.
    none = client.pull_consumer(queue.topic, f"{group}-none", Options(tags="Z")).pull(queue, 0)
    assert answer(none) == ("NO_MATCHED_MSG", 6, 0, 6)


@pytest.mark.feature("Tag filters")
def test_push_filters_by_tag(client: Client, queue: Queue, group: str) -> None:
    # Go hashes non-ASCII tags differently from the broker, and RocketMQ trusts its hashes.
    second = "ascii" if client.name == "go" else "标签"
    # "BB" has the hash of "Aa". The run of others is longer than one pull scans.
    tags = ["Aa", "BB", "", *["other"] * 1000, second, "Aa"]
    client.producer().send(queue, [Message(str(n), tag) for n, tag in enumerate(tags)], "batch")
    client.push_consumer(queue.topic, group, Options(tags=f"Aa || {second}", orderly=True))
    assert bodies(client.deliveries(3)) == ["0", "1003", "1004"]
