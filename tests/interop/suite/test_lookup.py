"""Finding a stored message by key, by unique id and by offset id. Go has no such calls."""

from typing import Any

import pytest

from harness.client import Client, Producer
from harness.cluster import Cluster
from harness.driver import JAVA
from harness.model import ClientError, Message, Received, numbered
from harness.process import until

pytestmark = [pytest.mark.clients(*JAVA), pytest.mark.feature("Look-up by key or id")]

NO_MESSAGE = 208


def find(producer: Producer, op: str, topic: str, key: str) -> Any:
    try:
        return producer.call(op, topic=topic, key=key)
    except ClientError as error:
        if error.code != NO_MESSAGE:
            raise
        return None


def test_find_by_key(client: Client, cluster: Cluster, topic: str) -> None:
    left, right = cluster.create_topic(topic, 1)
    elsewhere, _ = cluster.create_topic(f"{topic}-other", 1)
    producer = client.producer()
    producer.send(elsewhere, [Message("elsewhere", keys=["shared"])])
    producer.send(left, [Message("none"), Message("left", keys=["订单-1", "shared"])])
    producer.send(right, [Message("right", keys=["shared"])])

    def found(key: str) -> list[str]:
        return sorted(m["body"] for m in find(producer, "find_by_key", topic, key) or [])

    until("both keys to be indexed", lambda: len(found("shared")) >= 2)
    assert found("shared") == ["left", "right"]
    assert found("订单-1") == ["left"]
    assert found("absent") == []


@pytest.mark.parametrize("kind", ["unique_id", "offset_id"])
def test_find_by_id(client: Client, cluster: Cluster, topic: str, kind: str) -> None:
    cluster.create_topic(topic, 2)
    producer = client.producer()

    def await_found(key: str) -> Received:
        return Received.parse(until(key, lambda: find(producer, f"find_by_{kind}", topic, key)))

    for n, sent in enumerate(producer.send(topic, numbered(8))):
        got = await_found(getattr(sent, kind))
        assert (got.body, got.queue.id, got.offset) == (f"m{n}", sent.queue.id, sent.offset)
        assert got.properties["UNIQ_KEY"] == sent.unique_id
