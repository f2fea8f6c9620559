"""Request and reply, and the trace topic."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.model import Message, Options, Queue, numbered
from harness.process import until

TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC"


@pytest.mark.feature("Request and reply")
def test_each_requester_gets_its_own_replies(
    client: Client, cluster: Cluster, topic: str, group: str
) -> None:
    cluster.create_topic(topic, 1)
    cluster.create_topic(f"{topic}-greetings", 1)
    client.push_consumer(topic, group, Options(replies=True))

    def converse(name: str) -> list[str]:
        requester = client.producer()
        # A reply goes through either broker, so both must know the requester.
        requester.send(f"{topic}-greetings", numbered(1))
        for broker in cluster.brokers:
            requester.await_heartbeat(broker)
        return [requester.request(topic, question) for question in numbered(4, name)]

    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(converse, "ab"))
    assert answers == [[f"re: {name}{n}" for n in range(4)] for name in "ab"]


@pytest.mark.feature("Message trace")
def test_sends_and_deliveries_are_traced(
    client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    assert list(cluster.route(TRACE_TOPIC)) == [queue.broker], "the one with traceTopicEnable"
    producer = client.producer(Options(trace=True))
    [sent] = producer.send(queue, [Message("traced", keys=["key"])])
    client.push_consumer(queue.topic, group, Options(trace=True))

    def events() -> dict[str, list[str]]:
        traces = client.read(Queue(TRACE_TOPIC, queue.broker, 0))
        lines = [line.split("\x01") for m in traces for line in m.body.split("\x02")]
        return {fields[0]: fields for fields in lines if sent.unique_id in fields}

    until("three events", lambda: events().keys() == {"Pub", "SubBefore", "SubAfter"})
    found = events()
    assert {"DefaultRegion", queue.topic, sent.offset_id} <= set(found["Pub"])
    assert group in found["SubBefore"]
