"""Delay levels, timers and recall."""

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.model import ClientError, Message, Queue, bodies, timed
from harness.process import now
from harness.remoting import Response
from harness.settings import DELAY_LEVELS

DAY = 86_400


@pytest.mark.feature("Delay levels")
def test_delay_levels(client: Client, cluster: Cluster, topic: str, group: str) -> None:
    _, queue = cluster.create_topic(topic, 2, cluster.brokers[1:])
    seconds = {0: 0, 1: DELAY_LEVELS[1], 2: DELAY_LEVELS[2], 99: DELAY_LEVELS[max(DELAY_LEVELS)]}
    producer = client.producer()
    producer.send(queue, [timed("in an hour", DELAY=5)])
    messages = [Message(str(n), "Tag", ["key"], 7, {"DELAY": str(n)}) for n in seconds]
    sent = dict(zip(seconds, producer.send(queue, messages), strict=True))
    client.push_consumer(topic, group)

    got = client.deliveries(len(seconds))
    assert sorted(bodies(got)) == sorted(bodies(messages))
    for m in got:
        level = int(m.body)
        assert m.store_timestamp >= m.born_timestamp + 1000 * seconds[level]
        assert (m.queue, m.unique_id) == (sent[level].queue, sent[level].unique_id)
        assert (m.flag, m.properties["TAGS"], m.reconsume_times) == (7, "Tag", 0)
    assert cluster.max_offset(queue) == len(seconds)


@pytest.mark.feature("Timers")
def test_timers_are_never_early(client: Client, queue: Queue, group: str) -> None:
    producer = client.producer()
    client.push_consumer(queue.topic, group)
    start = now()
    moments = [start + 1200 + 97 * n for n in range(11)]
    messages = [
        timed("tomorrow", TIMER_DELAY_SEC=DAY),
        timed("past", TIMER_DELIVER_MS=start - 60_000),
        timed("seconds", TIMER_DELAY_SEC=2),
        timed("milliseconds", TIMER_DELAY_MS=1500),
        *[timed(str(moment), TIMER_DELIVER_MS=moment) for moment in reversed(moments)],
    ]
    sent = dict(zip(bodies(messages), producer.send(queue, messages), strict=True))

    got = client.deliveries(len(messages) - 1)
    assert sorted(bodies(got)) == sorted(bodies(messages[1:]))
    for m in got:
        delay = {"past": 0, "seconds": 2000, "milliseconds": 1500}.get(m.body)
        due = int(m.body) if delay is None else m.born_timestamp + delay
        assert m.received_at >= due, m
        assert (m.queue, m.unique_id) == (queue, sent[m.body].unique_id)


@pytest.mark.feature("Timers")
def test_impossible_timers_are_refused(client: Client, queue: Queue) -> None:
    producer = client.producer()
    for message in [timed("far", TIMER_DELAY_SEC=400 * DAY), timed("vague", TIMER_DELAY_MS="soon")]:
        with pytest.raises(ClientError) as refusal:
            producer.send(queue, [message])
        assert refusal.value.code == Response.MESSAGE_ILLEGAL
    assert producer.send(queue, [Message("first")])[0].offset == 0


@pytest.mark.feature("Timers")
@pytest.mark.ringmq_only("RocketMQ's limit is three days")
def test_a_timer_may_be_a_year_ahead(client: Client, queue: Queue) -> None:
    client.producer().send(queue, [timed("later", TIMER_DELAY_SEC=365 * DAY), Message("now")])
    assert bodies(client.read(queue, 1)) == ["now"]


@pytest.mark.feature("Recall")
@pytest.mark.clients("java5")
def test_recall(client: Client, queue: Queue) -> None:
    producer = client.producer()
    [plain] = producer.send(queue, [Message("plain")])
    assert plain.recall_handle is None
    due = now() + 4000
    recalled, kept, _ = producer.send(
        queue,
        [
            timed("recalled", TIMER_DELIVER_MS=due),
            timed("kept", TIMER_DELIVER_MS=due),
            timed("last", TIMER_DELIVER_MS=due + 1000),
        ],
    )
    answer = producer.call("recall", topic=queue.topic, key=recalled.recall_handle)
    assert answer == recalled.unique_id
    assert bodies(client.read(queue, 3)) == ["plain", "kept", "last"]

    with pytest.raises(ClientError) as too_late:
        producer.call("recall", topic=queue.topic, key=kept.recall_handle)
    assert too_late.value.code == Response.ILLEGAL_OPERATION
