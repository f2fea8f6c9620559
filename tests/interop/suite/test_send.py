"""Every kind of send, what consumers then see, and what a broker refuses."""

import zlib

import pytest

from harness.client import Client, Mode
from harness.cluster import Cluster
from harness.driver import BINARY_CODEC, STOCK
from harness.model import ClientError, Message, Options, Queue, bodies, numbered
from harness.process import now
from harness.remoting import Request, Response

MAX_BODY = 4 << 20

both_codecs = pytest.mark.clients(*STOCK, *BINARY_CODEC)


@both_codecs
@pytest.mark.feature("Sends")
def test_message_fields(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    properties = {"colour": "blue", "城市": "杭州 🚀", "quoted": 'a"b\\c\n=d'}
    message = Message("héllo, 世界", "Tag", ["k1", "k2"], flag=-7, properties=properties)
    before = now()
    [sent] = client.producer().send(queue, [message])
    after = now()
    client.push_consumer(queue.topic, group)
    [got] = client.deliveries(1)

    broker = cluster.broker_of(queue)
    assert (sent.queue, sent.offset) == (got.queue, got.offset) == (queue, 0)
    assert (got.body, got.flag, got.reconsume_times) == (message.body, -7, 0)
    assert got.body_crc == zlib.crc32(message.body.encode()) & 0x7FFFFFFF
    assert got.properties.items() >= properties.items()
    assert got.properties["TAGS"] == "Tag"
    assert got.properties["KEYS"].split() == ["k1", "k2"]
    assert got.properties["CLUSTER"] == "interop"
    assert got.unique_id == sent.unique_id == got.properties["UNIQ_KEY"]
    assert got.offset_id == sent.offset_id
    assert (sent.offset_id[:16], len(sent.offset_id)) == (f"7F000001{broker.port:08X}", 32)
    assert got.store_host == broker.address != got.born_host
    assert got.born_host.startswith("127.0.0.1:")
    assert before <= got.born_timestamp <= got.store_timestamp <= after


@both_codecs
@pytest.mark.feature("Sends")
def test_sync_sends(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    sent = client.producer().send(queue, numbered(20))
    cluster.await_readable(queue, 20)
    got = client.pull_consumer(queue.topic, group).pull(queue, 0).messages
    assert [s.offset for s in sent] == list(range(20))
    assert bodies(got) == bodies(numbered(20))
    assert [m.offset_id for m in got] == [s.offset_id for s in sent]
    assert len({m.offset_id for m in got}) == 20


@pytest.mark.feature("Sends")
def test_async_sends(client: Client, queue: Queue, group: str) -> None:
    messages = numbered(200)
    sent = client.producer().send(queue, messages, "async")
    assert sorted(s.offset for s in sent) == list(range(200))
    client.push_consumer(queue.topic, group)
    promised = {s.offset: m.body for s, m in zip(sent, messages, strict=True)}
    assert {m.offset: m.body for m in client.deliveries(200)} == promised


@pytest.mark.feature("Sends, one-way")
def test_oneway_sends(client: Client, queue: Queue, group: str) -> None:
    client.producer().send(queue, numbered(50), "oneway")
    client.push_consumer(queue.topic, group)
    assert sorted(bodies(client.deliveries(50))) == sorted(bodies(numbered(50)))


@both_codecs
@pytest.mark.feature("Sends, batched")
def test_batch_send(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    batch = [Message(f"b{n}", f"T{n}", flag=n, properties={"n": str(n)}) for n in range(10)]
    producer = client.producer()
    producer.send(queue, numbered(2))
    [sent] = producer.send(queue, batch, "batch")
    cluster.await_readable(queue, 12)
    got = client.pull_consumer(queue.topic, group).pull(queue, 2).messages

    assert sent.offset == 2
    assert [m.offset for m in got] == list(range(2, 12))
    assert [(m.body, m.properties["TAGS"], m.flag, m.properties["n"]) for m in got] == [
        (m.body, m.tag, m.flag, m.properties["n"]) for m in batch
    ]
    assert [m.offset_id for m in got] == sent.offset_id.split(",")
    if client.name != "go":  # Go gives a unique id only to the batch as a whole.
        assert [m.unique_id for m in got] == sent.unique_id.split(",")
    tagged = client.pull_consumer(queue.topic, f"{group}-tagged", Options(tags="T7"))
    assert bodies(tagged.pull(queue, 0).messages) == ["b7"]


@pytest.mark.clients("java5")
@pytest.mark.feature("Sends, batched")
def test_automatic_batches_leave_each_message_its_own_keys(client: Client, queue: Queue) -> None:
    def keys(n: int) -> list[str]:
        return [f"{n}-{k}".rjust(40, "k") for k in range(30)]

    # Together, the 900 keys are more than the properties of one message may hold.
    messages = [Message(f"m{n}", "Tag", keys(n), n, {"n": str(n)}) for n in range(30)]
    producer = client.producer(Options(auto_batch=True))
    sent = producer.send(queue, messages, "threads")
    got = {m.body: m for m in client.read(queue, 30)}

    assert len({m.born_timestamp for m in got.values()}) <= 3, "they were not batched"
    for message, answer in zip(messages, sent, strict=True):
        found = got[message.body]
        assert (found.unique_id, found.offset) == (answer.unique_id, answer.offset)
        assert found.flag == message.flag
        own = {"KEYS": " ".join(message.keys), "TAGS": "Tag", "WAIT": "true", "n": str(found.flag)}
        assert found.properties.items() >= own.items()


@pytest.mark.feature("Sends, compressed")
def test_compressed_send(client: Client, queue: Queue, group: str) -> None:
    body = "compressible " * 10_000
    client.producer().send(queue, [Message(body)])
    client.push_consumer(queue.topic, group)
    [got] = client.deliveries(1)
    assert got.body == body
    assert got.store_size < len(body) // 10


def test_large_bodies(client: Client, queue: Queue, group: str) -> None:
    messages = [Message(letter * size) for letter, size in [("a", 300_000), ("b", MAX_BODY)]]
    client.producer(Options(compress=False)).send(queue, messages)
    client.push_consumer(queue.topic, group, Options(orderly=True))
    intact = bodies(client.deliveries(2)) == bodies(messages)  # Too long for pytest to diff.
    assert intact


def test_oversize_sends_are_refused(client: Client, queue: Queue) -> None:
    producer = client.producer(Options(compress=False))

    def refusal(messages: list[Message], mode: Mode = "sync") -> int | None:
        with pytest.raises(ClientError) as raised:
            producer.send(queue, messages, mode)
        return raised.value.code

    assert refusal([Message("x" * (MAX_BODY + 1))]) == Response.MESSAGE_ILLEGAL
    assert refusal([Message("x", properties={"long": "y" * 33_000})]) == Response.MESSAGE_ILLEGAL
    # RocketMQ lets an exception escape here, which becomes a system error.
    batch = [Message("x" * (MAX_BODY // 2))] * 3
    assert refusal(batch, "batch") in (Response.MESSAGE_ILLEGAL, Response.SYSTEM_ERROR)
    assert producer.send(queue, numbered(1))[0].offset == 0


def test_send_to_a_missing_queue_is_refused(client: Client, queue: Queue) -> None:
    with pytest.raises(ClientError) as refusal:
        client.producer().send(Queue(queue.topic, queue.broker, 1), numbered(1))
    assert refusal.value.code == Response.INVALID_PARAMETER


@pytest.mark.parametrize(
    ("name", "template", "code"),
    [
        pytest.param("no spaces", "TBW102", Response.INVALID_PARAMETER, id="bad-name"),
        pytest.param("t" * 250, "TBW102", Response.INVALID_PARAMETER, id="long-name"),
        pytest.param("SCHEDULE_TOPIC_XXXX", "TBW102", Response.NO_PERMISSION, id="system-topic"),
        pytest.param("absent", "absent-too", Response.NO_TOPIC, id="no-template"),
    ],
)
def test_send_to_an_illegal_topic(cluster: Cluster, name: str, template: str, code: int) -> None:
    """Sent directly, because the clients stop most of these themselves."""
    response = cluster.brokers[0].call(
        Request.SEND,
        "body",
        producerGroup="producers",
        topic=name,
        defaultTopic=template,
        defaultTopicQueueNums=4,
        queueId=0,
        sysFlag=0,
        bornTimestamp=now(),
        flag=0,
    )
    assert response.code == code, response
