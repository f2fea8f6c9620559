"""POP, which only the Java 5 client has: call by call, and through the push consumer."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness.client import Client, Pop
from harness.cluster import Cluster
from harness.model import Message, Options, Queue, bodies, failing, numbered
from harness.process import now, until

pytestmark = [pytest.mark.clients("java5"), pytest.mark.feature("POP")]

BRIEFLY = 2000
A_LOOK = Pop(poll=1000)
EVERY_QUEUE = -1


def test_only_what_is_not_acknowledged_returns(
    client: Client, cluster: Cluster, topic: str, group: str
) -> None:
    queues = cluster.create_topic(topic, 4, cluster.brokers[1:])
    producer = client.producer()
    for queue in queues:
        producer.send(queue, numbered(3, f"q{queue.id}-"))
        cluster.await_readable(queue, 3)
    popper = client.popper(queues[0], group)
    started = now()
    first = {m.body: m for m in popper.take(12, Pop(invisible=BRIEFLY))}
    assert {(m.queue, m.offset) for m in first.values()} == {
        (q, n) for q in queues for n in range(3)
    }
    assert {m.reconsume_times for m in first.values()} == {0}
    left = ["q0-0", "q1-1", "q3-2"]
    single, *batch = (m.receipt for m in first.values() if m.body not in left)
    popper.ack(single)
    popper.ack(*batch)

    again = popper.take(3, Pop(invisible=BRIEFLY, poll=5000))
    popper.ack(*(m.receipt for m in again))
    assert sorted(bodies(again)) == left
    for m in again:
        assert m.received_at >= started + BRIEFLY
        assert (m.queue.topic, m.unique_id) == (topic, first[m.body].unique_id)
        assert m.reconsume_times == 1
    assert popper.pop(Pop(poll=BRIEFLY + 1000)) == []
    assert len(client.popper(queues[0], f"{group}-other").take(12, Pop())) == 12


def test_a_changed_invisible_time(
    client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    client.producer().send(queue, [Message(body) for body in ("longer", "acked", "shorter")])
    cluster.await_readable(queue, 3)
    popper = client.popper(queue, group)
    longer, acked = popper.take(2, Pop(2, invisible=BRIEFLY))
    popper.hide(longer.receipt, 3_600_000)
    popper.ack(popper.hide(acked.receipt, BRIEFLY))
    [shorter] = popper.take(1, Pop(1))
    changed = now()
    popper.hide(shorter.receipt, BRIEFLY + 500)

    [again] = popper.take(1, Pop(poll=5000))
    assert (again.body, again.reconsume_times) == ("shorter", 1)
    assert again.received_at >= changed + BRIEFLY + 500
    assert popper.pop(A_LOOK) == []


def test_a_waiting_pop_wakes_for_any_queue(
    client: Client, cluster: Cluster, topic: str, group: str
) -> None:
    queues = cluster.create_topic(topic, 4, cluster.brokers[1:])
    producer, popper = client.producer(), client.popper(queues[0], group)
    with ThreadPoolExecutor() as threads:
        for queue in queues:
            waiting = threads.submit(popper.pop, Pop(poll=25_000))
            assert not wait([waiting], 0.3).done, waiting.result()
            producer.send(queue, [Message("wake")])
            assert [m.queue for m in waiting.result()] == [queue]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(Options(tags="B"), id="tags", marks=pytest.mark.feature("Tag filters")),
        pytest.param(
            Options(sql="n IN ('1', '3')"), id="sql", marks=pytest.mark.feature("SQL92 filters")
        ),
    ],
)
def test_a_filtered_pop(client: Client, queue: Queue, group: str, options: Options) -> None:
    messages = [Message(str(n), tag, properties={"n": str(n)}) for n, tag in enumerate("ABAB")]
    client.producer().send(queue, messages)
    assert bodies(client.popper(queue, group, options).take(2, Pop())) == ["1", "3"]


@pytest.mark.feature("Ordered consumption")
def test_an_ordered_pop(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    client.producer().send(queue, numbered(4))
    cluster.await_readable(queue, 4)
    popper = client.popper(queue, group)
    started = now()
    first = popper.take(3, Pop(3, invisible=BRIEFLY, ordered=True, attempt="first"))
    assert [(m.body, m.reconsume_times) for m in first] == [("m0", 0), ("m1", 0), ("m2", 0)]
    popper.ack(first[0].receipt)

    # Nothing overtakes those in flight, which return when their time is up.
    second = popper.take(2, Pop(2, poll=5000, ordered=True, attempt="second"))
    assert [(m.body, m.reconsume_times) for m in second] == [("m1", 1), ("m2", 1)]
    assert second[0].received_at >= started + BRIEFLY
    popper.ack(first[1].receipt)  # Stale, and so ignored.
    popper.ack(second[1].receipt)
    assert popper.pop(Pop(poll=500, ordered=True, attempt="third")) == []

    popper.ack(second[0].receipt)
    assert bodies(popper.take(1, Pop(poll=5000, ordered=True, attempt="fourth"))) == ["m3"]


@pytest.mark.feature("Ordered consumption")
def test_an_ordered_pop_whose_answer_was_lost_can_be_repeated(
    client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    client.producer().send(queue, numbered(3))
    cluster.await_readable(queue, 3)
    popper = client.popper(queue, group)
    for _ in range(2):
        assert bodies(popper.take(2, Pop(2, ordered=True, attempt="same"))) == ["m0", "m1"]


def test_a_push_consumer_pops_and_retries(client: Client, queue: Queue, group: str) -> None:
    popper = client.popper(queue, group)
    popper.call("assign_pop", count=EVERY_QUEUE)
    client.producer().send(queue, [failing("failed", 1), *numbered(5)])
    client.push_consumer(queue.topic, group, Options(assigned=True, flaky=True))

    *first, retried = client.deliveries(7)
    assert sorted(bodies(first)) == ["failed", *bodies(numbered(5))]
    assert all(m.receipt for m in first)
    assert (retried.body, retried.reconsume_times, retried.queue.topic) == (
        "failed",
        1,
        queue.topic,
    )
    # The client's first delay, well before the 60 s for which it pops.
    assert retried.received_at >= min(m.received_at for m in first) + 10_000


def test_the_broker_shares_out_queues_to_pull(
    quick: Client, cluster: Cluster, topic: str, group: str
) -> None:
    queues = cluster.create_topic(topic, 2, cluster.brokers[1:])
    consumers = [quick.push_consumer(topic, group, Options(assigned=True)) for _ in queues]
    expected = {(queue, consumer.name) for queue, consumer in zip(queues, consumers, strict=True)}
    producer = quick.producer()

    def shared() -> bool:
        got = quick.deliveries()
        assert not any("POP_CK" in m.properties for m in got)
        for queue in queues:
            producer.send(queue, numbered(1))
        return {(m.queue, m.consumer) for m in got[-10:]} == expected

    until("each consumer to have its own queue", shared)


def test_twenty_consumers_share_four_queues(
    client: Client, cluster: Cluster, topic: str, group: str
) -> None:
    queues = cluster.create_topic(topic, 4, cluster.brokers[1:])
    client.popper(queues[0], group).call("assign_pop", count=EVERY_QUEUE)
    names = {client.push_consumer(topic, group, Options(assigned=True)).name for _ in range(20)}
    producer = client.producer()
    sent: list[str] = []

    def all_have_had_some() -> bool:
        for queue in queues:
            batch = numbered(40, f"{len(sent)}-")
            producer.send(queue, batch, "batch")
            sent.extend(bodies(batch))
        return {m.consumer for m in client.deliveries(len(sent))} == names

    until("every consumer to get a message", all_have_had_some)
    assert sorted(bodies(client.deliveries())) == sorted(sent)


@pytest.mark.feature("Priority")
def test_urgent_messages_overtake_a_backlog(
    client: Client, cluster: Cluster, topic: str, group: str
) -> None:
    queues = cluster.create_topic(topic, 3, cluster.brokers[1:], "+message.type=PRIORITY")
    producer = client.producer()

    def send(body: str, priority: int, count: int) -> set[int]:
        message = Message(body, properties={"_SYS_MSG_PRIORITY_": str(priority)})
        return {sent.queue.id for sent in producer.send(topic, [message] * count)}

    assert [send("low", 0, 50), send("medium", 1, 4), send("high", 9, 4)] == [{0}, {1}, {2}]
    cluster.await_readable(queues[2], 4)
    popper = client.popper(queues[0], group)
    assert bodies(popper.take(12, Pop(3))) == [*["high"] * 4, *["medium"] * 4, *["low"] * 4]
    send("urgent", 2, 1)
    cluster.await_readable(queues[2], 5)
    assert bodies(popper.take(2, Pop(2))) == ["urgent", "low"]
