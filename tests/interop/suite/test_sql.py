"""SQL92 filters. No client evaluates them, so all that arrives has passed the broker's."""

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import JAVA
from harness.model import ClientError, Message, Options, Queue, bodies
from harness.remoting import Response
from harness.server import RINGMQ

pytestmark = pytest.mark.feature("SQL92 filters")

MESSAGES = [
    Message("a", "fruit", properties={"size": "1", "colour": "red"}),
    Message("b", "fruit", properties={"size": "5", "colour": "green", "ripe": "true"}),
    Message("c", "tool", properties={"size": "12", "colour": "it's grey"}),
    Message("d", "tool", properties={"size": "huge", "price": "2.5"}),
    Message("e"),
]
MATCHES = {
    "size > 4": "bc",
    "size BETWEEN 1 AND 5": "ab",
    "size NOT BETWEEN 2 AND 5": "ac",
    "NOT (size > 4)": "a",
    "price < 2.75": "d",
    "colour IN ('red', 'it''s grey')": "ac",
    "colour NOT IN ('red')": "bc",
    "colour IS NULL": "de",
    "ripe = TRUE": "b",
    "TAGS = 'tool' and colour is not null": "c",
    "colour = 'red' OR TAGS = 'fruit' AND size = 5": "ab",
    "colour STARTSWITH 'gr' OR colour ENDSWITH 'ey'": "bc",
    "colour CONTAINS 're'": "abc",
    "size > 100": "",
}
SELECTIVE = Options(sql="TAGS = 'fruit' AND size > 4 OR price IS NOT NULL")


def test_pulls_are_filtered(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    client.producer().send(queue, MESSAGES)
    cluster.await_readable(queue, len(MESSAGES))
    consumer = client.pull_consumer(queue.topic, group)
    matches = {}
    for sql in MATCHES:
        pulled = consumer.select(queue, sql)
        assert pulled.next == len(MESSAGES)
        matches[sql] = "".join(bodies(pulled.messages))
    assert matches == MATCHES


def test_a_push_consumer_is_filtered(client: Client, queue: Queue, group: str) -> None:
    producer = client.producer()
    # More that do not match than one pull scans.
    producer.send(queue, [*MESSAGES, *[Message("chaff")] * 2000], "batch")
    client.push_consumer(queue.topic, group, SELECTIVE)
    client.deliveries(2)
    producer.send(queue, MESSAGES)
    assert sorted((m.offset, m.body) for m in client.deliveries(4)) == [
        (1, "b"),
        (3, "d"),
        (2006, "b"),
        (2008, "d"),
    ]


@pytest.mark.clients(*JAVA)  # Go would send the expression as a list of tags.
def test_a_lite_consumer_is_filtered(client: Client, queue: Queue, group: str) -> None:
    client.producer().send(queue, MESSAGES)
    assert bodies(client.lite_consumer(queue.topic, group, SELECTIVE).take(2)) == ["b", "d"]


@pytest.mark.clients(*JAVA)  # Go does not ask the broker at its start.
def test_a_bad_expression_stops_a_consumer_from_starting(
    client: Client, product: str, queue: Queue, group: str
) -> None:
    bad = ["size >", "colour > 'red'", "(" * 20_000 + "size > 4" + ")" * 20_000]
    if product == RINGMQ:  # RocketMQ ignores what follows the part that it understands.
        bad.append("colour LIKE 'r%'")
    for sql in bad:
        with pytest.raises(ClientError) as refusal:
            client.push_consumer(queue.topic, group, Options(sql=sql))
        assert refusal.value.code == Response.BAD_SUBSCRIPTION, sql[:20]


@pytest.mark.ringmq_only("RocketMQ drops the filter, and delivers everything")
def test_a_pull_with_a_bad_expression_is_refused(client: Client, queue: Queue, group: str) -> None:
    client.producer().send(queue, MESSAGES)
    with pytest.raises(ClientError, match=f"(CODE|Code): {Response.BAD_SUBSCRIPTION:d}"):
        client.pull_consumer(queue.topic, group).select(queue, "size >")
