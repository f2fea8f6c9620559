"""Send-back, the retry ladder and dead letters."""

import itertools

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.model import Message, Options, Queue, bodies, failing, position, timed, transactional
from harness.process import now, until
from harness.remoting import Request
from harness.settings import DELAY_LEVELS

FIRST_RETRY_LEVEL = 3
GIVE_UP = -1


@pytest.mark.feature("Retries and dead letters")
def test_a_failing_message_climbs_the_ladder_and_dies(
    quick: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    message = Message("doomed", "Tag", ["key"], 7, failing("").properties)
    [sent, *_] = quick.producer().send(queue, [message, failing("saved", 1), Message("fine")])
    quick.push_consumer(queue.topic, group, Options(flaky=True, max_retries=2))
    [dead] = quick.read(cluster.await_queue(f"%DLQ%{group}", queue.broker), 1)

    got = quick.deliveries(6)
    assert sorted((m.body, m.reconsume_times) for m in got) == [
        *[("doomed", n) for n in range(3)],
        ("fine", 0),
        *[("saved", n) for n in range(2)],
    ]
    tries = [m for m in got if m.body == "doomed"]
    for level, (failed, retried) in enumerate(itertools.pairwise(tries), FIRST_RETRY_LEVEL):
        assert retried.store_timestamp >= failed.received_at + 1000 * DELAY_LEVELS[level]
        assert retried.queue.topic == queue.topic
    assert dead.reconsume_times == 3
    for copy in [*tries[1:], dead]:
        assert (copy.body, copy.flag, copy.unique_id) == ("doomed", 7, sent.unique_id)
        assert (copy.born_host, copy.born_timestamp) == (
            tries[0].born_host,
            tries[0].born_timestamp,
        )
        assert position(copy.offset_id) != position(sent.offset_id)
        assert (copy.properties["TAGS"], copy.properties["KEYS"].split()) == ("Tag", ["key"])
        assert copy.properties["RETRY_TOPIC"] == queue.topic
        assert copy.properties["ORIGIN_MESSAGE_ID"] == sent.offset_id
    assert cluster.max_offset(Queue(f"%RETRY%{group}", queue.broker, 0)) == 3
    assert cluster.max_offset(queue) == 3


@pytest.mark.feature("Retries and dead letters")
def test_a_listener_chooses_the_delay_or_gives_up(
    quick: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    messages = [failing("in an hour", 1, 5), failing("never", 1, GIVE_UP), failing("soon", 1, 1)]
    quick.producer().send(queue, messages)
    quick.push_consumer(queue.topic, group, Options(flaky=True))

    got = quick.deliveries(4)
    failed, retried = (m for m in got if m.body == "soon")
    assert retried.store_timestamp >= failed.received_at + 1000 * DELAY_LEVELS[1]
    assert [m for m in got if m.reconsume_times] == [retried]
    dead = quick.read(cluster.await_queue(f"%DLQ%{group}", queue.broker), 1)
    assert [(m.body, m.reconsume_times) for m in dead] == [("never", 1)]


@pytest.mark.feature("Retries and dead letters")
def test_committed_and_timed_messages_are_retried_like_any_other(
    quick: Client, queue: Queue, group: str
) -> None:
    """Their copies still carry the properties that once had them held."""
    once = failing("", 1).properties
    committed = Message("committed", properties=once | transactional("", "commit").properties)
    quick.transactor(f"{group}-producers").send(queue.topic, [committed])
    quick.producer().send(queue, [timed("timed", TIMER_DELIVER_MS=now() + 500, **once)])
    quick.push_consumer(queue.topic, group, Options(flaky=True))

    got = quick.deliveries(4)
    for body in ("committed", "timed"):
        failed, retried = (m for m in got if m.body == body)
        assert (failed.reconsume_times, retried.reconsume_times) == (0, 1)
        delay = 1000 * DELAY_LEVELS[FIRST_RETRY_LEVEL]
        assert retried.store_timestamp >= failed.received_at + delay


@pytest.mark.feature("Retries and dead letters")
@pytest.mark.feature("Ordered consumption")
def test_an_orderly_consumer_retries_in_place_and_then_moves_on(
    client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    messages = [failing("saved", 1), failing("doomed"), Message("last")]
    [_, sent, _] = client.producer().send(queue, messages)
    client.push_consumer(queue.topic, group, Options(orderly=True, flaky=True, max_retries=2))

    tries = 4 if client.name == "go" else 3  # Go allows one more than it is told to.
    assert bodies(client.deliveries_until("last")) == [*["saved"] * 2, *["doomed"] * tries, "last"]
    # Java sends it to any broker that has the retry topic.
    [holder] = until("a dead-letter topic", lambda: cluster.route(f"%DLQ%{group}"))
    [dead] = client.read(Queue(f"%DLQ%{group}", holder, 0), 1)
    assert (dead.body, dead.properties["RETRY_TOPIC"]) == ("doomed", queue.topic)
    assert dead.unique_id == sent.unique_id
    # Java sends a copy with its own count. Go sends back the stored record, which has none.
    assert dead.reconsume_times == {"java4": 2, "java5": 3, "go": 1}[client.name]
    assert cluster.max_offset(Queue(f"%RETRY%{group}", queue.broker, 0)) == 0


@pytest.mark.feature("Dead-letter resend")
@pytest.mark.ringmq_only("RocketMQ has no such request")
def test_a_resent_dead_letter_reaches_only_its_group(
    quick: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    producer = quick.producer()
    [sent] = producer.send(queue, [failing("dead", next_level=GIVE_UP)])
    broken = quick.push_consumer(queue.topic, group, Options(flaky=True))
    bystander = quick.push_consumer(queue.topic, f"{group}-other")
    [dead] = quick.read(cluster.await_queue(f"%DLQ%{group}", queue.broker), 1)
    broken.close()

    broker = cluster.broker_of(queue)
    broker.call(Request.RESEND_DEAD_LETTER, group=group, offset=position(dead.offset_id)).ok()
    mended = quick.push_consumer(queue.topic, group)
    [resent] = until(
        "the resent message",
        lambda: [m for m in quick.deliveries() if "RETRY_TOPIC" in m.properties],
    )
    assert (resent.consumer, resent.queue.topic) == (mended.name, queue.topic)
    assert (resent.body, resent.unique_id, resent.reconsume_times) == ("dead", sent.unique_id, 0)
    assert cluster.max_offset(queue) == 1
    assert cluster.max_offset(cluster.await_queue(f"%RETRY%{bystander.group}", queue.broker)) == 0

    def seen_by_bystander() -> list[str]:
        return sorted(m.body for m in quick.deliveries() if m.consumer == bystander.name)

    producer.send(queue, [Message("later")])
    until("the other group to catch up", lambda: {"dead", "later"} <= set(seen_by_bystander()))
    assert seen_by_bystander() == ["dead", "later"]
