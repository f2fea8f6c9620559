"""The 5.x gRPC SDK, through Apache's proxy in cluster mode."""

import struct
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import settings
from harness.cluster import Cluster
from harness.driver import GRPC, Driver
from harness.model import ClientError
from harness.process import now, until
from harness.proxy import Delivery, Message, Proxy, Sdk
from harness.remoting import Request
from harness.server import ROCKETMQ

pytestmark = pytest.mark.xdist_group("grpc")

PHYSICAL_OFFSET_AT = 28


@pytest.fixture(scope="module")
def proxy(scratch: Path, product: str) -> Iterator[Proxy]:
    with closing(Cluster(scratch / "grpc", product, [product])) as cluster:
        config = cluster.brokers[0].config
        # Time to decide first: RocketMQ loses a decision that crosses a check-back.
        config |= {"transactionTimeOut": 4000, "transactionCheckInterval": 1000}
        if product == ROCKETMQ:
            config |= settings.OFF_IN_ROCKETMQ
        cluster.start()
        proxy = Proxy(cluster)
        try:
            proxy.launch()
            proxy.await_boot()
            yield proxy
        finally:
            proxy.kill()


@pytest.fixture(scope="module")
def driver(scratch: Path) -> Iterator[Driver]:
    with closing(Driver(GRPC, scratch / "grpc-sdk")) as driver:
        yield driver


@pytest.fixture
def sdk(driver: Driver, proxy: Proxy) -> Iterator[Sdk]:
    with closing(Sdk(driver, proxy)) as sdk:
        yield sdk


def bodies(deliveries: list[Delivery]) -> list[str]:
    return [delivery.body for delivery in deliveries]


def attempts(deliveries: list[Delivery]) -> list[tuple[str, int]]:
    return [(delivery.body, delivery.attempt) for delivery in deliveries]


@pytest.mark.feature("Sends")
def test_a_normal_message_arrives_whole(sdk: Sdk, proxy: Proxy, topic: str, group: str) -> None:
    proxy.create_topic(topic, "NORMAL")
    message = Message("héllo 世界" * 10_000, "tag", ["k1", "k2"], {"colour": "grün"})
    receipt = sdk.producer(topic).send(message)
    [got] = sdk.simple_consumer(topic, group).take(1)
    assert (got.id, got.topic, got.message, got.attempt) == (receipt.id, topic, message, 1)


@pytest.mark.feature("Sends")
@pytest.mark.parametrize(
    ("message_type", "message"),
    [("FIFO", Message("plain")), ("NORMAL", Message("ordered", message_group="g"))],
    ids=["normal-to-fifo", "fifo-to-normal"],
)
def test_a_message_of_the_wrong_type_is_refused(
    sdk: Sdk, proxy: Proxy, topic: str, message_type: str, message: Message
) -> None:
    [queue] = proxy.create_topic(topic, message_type, queues=1)
    producer = sdk.producer(topic)
    with pytest.raises(ClientError, match=rf"acceptMessageTypes=\[{message_type}\]"):
        producer.send(message)
    assert proxy.cluster.max_offset(queue) == 0


@pytest.mark.feature("Push consumers and rebalancing")
def test_push_consumers_share_a_topic(sdk: Sdk, proxy: Proxy, topic: str, group: str) -> None:
    proxy.create_topic(topic, "NORMAL")
    consumers = [sdk.push_consumer(topic, group) for _ in range(2)]
    producer = sdk.producer(topic)
    sent: list[str] = []

    def both_have_some() -> bool:
        sent.extend(producer.send(Message(f"m{len(sent)}")).id for _ in range(10))
        return all(consumer.journal() for consumer in consumers)

    def delivered() -> list[str]:
        return [delivery.id for consumer in consumers for delivery in consumer.journal()]

    until("both consumers to get messages", both_have_some)
    until("every message", lambda: len(delivered()) >= len(sent))
    assert sorted(delivered()) == sorted(sent)


@pytest.mark.feature("POP")
def test_only_an_unacknowledged_message_returns(
    sdk: Sdk, proxy: Proxy, topic: str, group: str
) -> None:
    proxy.create_topic(topic, "NORMAL", queues=1)
    producer, consumer = sdk.producer(topic), sdk.simple_consumer(topic, group)
    ids = [producer.send(Message(body)).id for body in ("ignored", "acknowledged")]
    asked = now()
    _, second = consumer.take(2, invisible_millis=4000)
    consumer.ack(second)

    [again] = consumer.take(1, invisible_millis=1000)
    assert (again.id, again.topic, again.attempt) == (ids[0], topic, 2)
    assert again.at >= asked + 4000
    assert attempts(consumer.take(1)) == [("ignored", 3)]
    assert consumer.receive() == []


@pytest.mark.feature("POP")
def test_the_invisible_duration_can_be_changed(
    sdk: Sdk, proxy: Proxy, topic: str, group: str
) -> None:
    proxy.create_topic(topic, "NORMAL", queues=1)
    producer, consumer = sdk.producer(topic), sdk.simple_consumer(topic, group)
    for body in ("shortened", "lengthened", "acknowledged"):
        producer.send(Message(body))
    [shortened] = consumer.take(1)
    lengthened, acknowledged = consumer.take(2, invisible_millis=4000)
    consumer.hide(lengthened, 600_000)
    consumer.hide(acknowledged, 4000)
    consumer.ack(acknowledged)  # with the new receipt handle
    changed = now()
    consumer.hide(shortened, 5000)

    [again] = consumer.take(1)
    assert (again.body, again.attempt) == ("shortened", 2)
    assert again.at >= changed + 5000
    assert consumer.receive() == []


@pytest.mark.feature("Ordered consumption")
def test_fifo_order_holds_through_retries(sdk: Sdk, proxy: Proxy, topic: str, group: str) -> None:
    proxy.create_topic(topic, "FIFO")
    proxy.create_group(group, fifo=True)
    producer = sdk.producer(topic)
    consumer = sdk.push_consumer(topic, group, failures={"a3": 2})
    for n in range(20):
        for key in "abc":
            producer.send(Message(f"{key}{n}", message_group=key))

    got = consumer.journal(62)
    for key in "abc":
        expected = [(f"{key}{n}", 1) for n in range(20)]
        if key == "a":
            expected[4:4] = [("a3", 2), ("a3", 3)]
        assert attempts([d for d in got if d.message.message_group == key]) == expected


@pytest.mark.feature("Ordered consumption")
def test_an_unacknowledged_fifo_message_holds_back_the_next(
    sdk: Sdk, proxy: Proxy, topic: str, group: str
) -> None:
    proxy.create_topic(topic, "FIFO")
    proxy.create_group(group, fifo=True)
    producer, consumer = sdk.producer(topic), sdk.simple_consumer(topic, group)
    for body in ("first", "second"):
        producer.send(Message(body, message_group="g"))

    assert attempts(consumer.take(1, invisible_millis=2000)) == [("first", 1)]
    [again] = consumer.take(1)
    assert (again.body, again.attempt) == ("first", 2)
    assert consumer.receive() == []
    consumer.ack(again)
    assert attempts(consumer.take(1)) == [("second", 1)]


@pytest.mark.feature("Timers")
def test_a_delayed_message_is_never_early(sdk: Sdk, proxy: Proxy, topic: str, group: str) -> None:
    proxy.create_topic(topic, "DELAY")
    producer, consumer = sdk.producer(topic), sdk.simple_consumer(topic, group, wait_millis=20_000)
    start = now()
    due = {f"in {delay}": start + delay for delay in (4000, 1300, 2700)}
    for body, at in due.items():
        producer.send(Message(body, deliver_at=at))

    # One long poll for each: a message that falls due has to wake it.
    got = [delivery for _ in due for delivery in consumer.receive(1)]
    assert {d.body: d.message.deliver_at for d in got} == due
    assert [d for d in got if d.at < due[d.body]] == []


@pytest.mark.feature("Recall")
def test_a_recalled_message_never_arrives(sdk: Sdk, proxy: Proxy, topic: str, group: str) -> None:
    proxy.create_topic(topic, "DELAY", queues=1)
    producer, consumer = sdk.producer(topic), sdk.simple_consumer(topic, group)
    due = now() + 5000
    receipt = producer.send(Message("recalled", deliver_at=due))
    assert producer.recall(receipt) == receipt.id
    producer.send(Message("kept", deliver_at=due + 1000))
    assert bodies(consumer.take(1)) == ["kept"]
    assert consumer.receive() == []


@pytest.mark.feature("Transactions")
def test_only_a_committed_message_arrives(sdk: Sdk, proxy: Proxy, topic: str, group: str) -> None:
    proxy.create_topic(topic, "TRANSACTION")
    producer, consumer = sdk.producer(topic), sdk.simple_consumer(topic, group)
    message = Message("committed", "tag", ["key"], {"colour": "red"})
    rolled_back, committed = producer.prepare(Message("rolled back")), producer.prepare(message)
    assert consumer.receive() == []
    producer.rollback(rolled_back)
    producer.commit(committed)

    [got] = consumer.take(1)
    assert (got.id, got.body, got.message.tag) == (committed.id, "committed", "tag")
    assert got.message.properties["colour"] == "red"

    # Both are settled: the broker goes on asking about an open transaction, and about no other.
    producer.prepare(Message("open"))
    until("three check-backs", lambda: bodies(producer.journal()).count("open") >= 3)
    assert bodies(producer.journal()[-2:]) == ["open", "open"]
    assert consumer.receive() == []


@pytest.mark.feature("Transactions")
def test_check_backs_settle_open_transactions(
    sdk: Sdk, proxy: Proxy, topic: str, group: str
) -> None:
    proxy.create_topic(topic, "TRANSACTION")
    verdicts = {"no": ["ROLLBACK"], "yes": ["UNKNOWN", "UNKNOWN", "COMMIT"]}
    producer, consumer = sdk.producer(topic, verdicts), sdk.simple_consumer(topic, group)
    ids = {body: producer.prepare(Message(body)).id for body in verdicts}

    [got] = consumer.take(1)
    assert (got.id, got.body) == (ids["yes"], "yes")
    checks = producer.journal()
    assert {(c.body, c.id, c.topic) for c in checks} == {(*pair, topic) for pair in ids.items()}
    assert bodies(checks).count("yes") >= 3
    assert consumer.receive() == []


@pytest.mark.feature("Priority")
def test_urgent_messages_overtake_a_backlog(sdk: Sdk, proxy: Proxy, topic: str, group: str) -> None:
    queues = proxy.create_topic(topic, "PRIORITY")
    producer = sdk.producer(topic)
    priorities = [0] * 10 + [2, 1, 3] * 2
    for n, priority in enumerate(priorities):
        producer.send(Message(f"m{n}", priority=priority))
    for queue in queues:
        proxy.cluster.await_readable(queue, priorities.count(queue.id))

    consumer = sdk.simple_consumer(topic, group)
    got = [delivery for _ in priorities for delivery in consumer.take(1)]
    assert [d.message.priority for d in got] == sorted(priorities, reverse=True)


@pytest.mark.parametrize(
    ("tags", "sql", "expected"),
    [
        pytest.param("red || blue", "", ["1", "3", "4"], marks=pytest.mark.feature("Tag filters")),
        pytest.param(
            "",
            "size > 1 AND TAGS <> 'blue'",
            ["2", "4"],
            marks=pytest.mark.feature("SQL92 filters"),
        ),
    ],
    ids=["tags", "sql92"],
)
def test_a_filter_selects_messages(
    sdk: Sdk, proxy: Proxy, topic: str, group: str, tags: str, sql: str, expected: list[str]
) -> None:
    proxy.create_topic(topic, "NORMAL", queues=1)
    producer = sdk.producer(topic)
    consumer = sdk.simple_consumer(topic, group, tags=tags, sql=sql)
    for size, tag in enumerate(["red", "green", "blue", "red"], 1):
        producer.send(Message(str(size), tag, properties={"size": str(size)}))
    assert bodies(consumer.take(len(expected))) == expected
    assert consumer.receive() == []


@pytest.mark.feature("Retries and dead letters")
@pytest.mark.parametrize("message_type", ["NORMAL", "FIFO"])
def test_a_failing_message_is_retried_and_then_dead(
    sdk: Sdk, proxy: Proxy, topic: str, group: str, message_type: str
) -> None:
    fifo = message_type == "FIFO"
    proxy.create_topic(topic, message_type)
    proxy.create_group(group, fifo=fifo, retries=2)
    producer = sdk.producer(topic)
    consumer = sdk.push_consumer(topic, group, failures={"poison": 99, "flaky": 1})
    poison, _ = (
        producer.send(Message(body, message_group="g" if fifo else None))
        for body in ("poison", "flaky")
    )

    dead = proxy.cluster.await_queue(f"%DLQ%{group}", proxy.cluster.brokers[0].name)
    undertaker = sdk.simple_consumer(dead.topic, f"dead-{group}")
    assert [(d.id, d.body) for d in undertaker.take(1)] == [(poison.id, "poison")]
    assert undertaker.receive() == []
    got = attempts(consumer.journal(5))
    expected = [("poison", 1), ("poison", 2), ("poison", 3), ("flaky", 1), ("flaky", 2)]
    assert got == expected if fifo else sorted(got) == sorted(expected)


@pytest.mark.feature("Dead-letter resend")
@pytest.mark.ringmq_only("RocketMQ has no such request")
def test_a_resent_dead_letter_reaches_only_its_group(
    sdk: Sdk, proxy: Proxy, topic: str, group: str
) -> None:
    proxy.create_topic(topic, "NORMAL")
    proxy.create_group(group, retries=1)
    consumer = sdk.push_consumer(topic, group, failures={"poison": 2})
    bystander = sdk.simple_consumer(topic, f"other-{group}")
    receipt = sdk.producer(topic).send(Message("poison", "tag"))
    bystander.ack(*bystander.take(1))

    broker = proxy.cluster.brokers[0]
    dead = proxy.cluster.await_queue(f"%DLQ%{group}", broker.name)
    proxy.cluster.await_readable(dead, 1)
    record = broker.call(
        Request.PULL,
        consumerGroup=f"dead-{group}",
        topic=dead.topic,
        queueId=dead.id,
        queueOffset=0,
        maxMsgNums=1,
        sysFlag=4,  # the request carries its subscription
        subscription="*",
        subVersion=0,
        commitOffset=0,
        suspendTimeoutMillis=0,
    ).ok()
    [offset] = struct.unpack_from(">q", record.body, PHYSICAL_OFFSET_AT)
    broker.call(Request.RESEND_DEAD_LETTER, group=group, offset=offset).ok()

    got = consumer.journal(3)
    assert attempts(got) == [("poison", 1), ("poison", 2), ("poison", 1)]
    assert (got[2].id, got[2].topic, got[2].message.tag) == (receipt.id, topic, "tag")
    assert bystander.receive() == []
