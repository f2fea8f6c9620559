"""Who is connected, and the mistakes among a group's members that a broker points out."""

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import JAVA
from harness.model import Options, Queue
from harness.process import ringmq, until
from harness.remoting import Request
from harness.server import Broker

# Less than the 30 s between Go's heartbeats: a member's first must be enough.
FIRST_HEARTBEAT = 25


def conflict(broker: Broker, group: str) -> str:
    """What the broker's status says of the group."""
    return str(broker.call(Request.RUNTIME_INFO).json()["table"].get(f"conflicts.{group}", ""))


def await_report(cluster: Cluster, queue: Queue, group: str) -> None:
    """Waits until the status and one warning both name the group and its two members' addresses."""
    broker = cluster.broker_of(queue)

    def reported() -> bool:
        addresses = {c["clientAddr"] for c in cluster.connections(group, queue)}
        warnings = [line for line in broker.output().splitlines() if "WARN" in line]
        shown = all(address in conflict(broker, group) for address in addresses)
        logged = any(all(word in line for word in [group, *addresses]) for line in warnings)
        return len(addresses) == 2 and shown and logged

    until("the conflict to be reported", reported, FIRST_HEARTBEAT)
    assert f"conflicts.{group}" in ringmq("status", broker.address)


@pytest.mark.feature("Connection lists")
@pytest.mark.clients(*JAVA)
def test_connection_lists(client: Client, cluster: Cluster, queue: Queue, group: str) -> None:
    address = cluster.broker_of(queue).address
    transactor = client.known_transactor(queue, f"{group}-producers")
    consumer = client.push_consumer(queue.topic, group, Options(tags="A || B"))
    until("the consumer's heartbeat", lambda: cluster.connections(group, queue))
    admin = client.admin()

    consumers = admin.call("consumer_connections", address=address, group=group)
    producers = admin.call("producer_connections", address=address, group=f"{group}-producers")
    for listed, actor in [(consumers, consumer), (producers, transactor)]:
        [connection] = listed["connection_set"]
        assert connection["client_id"].endswith(f"@{actor.name}")
        assert connection["client_addr"].startswith("127.0.0.1:")
        assert connection["language"] == "JAVA"
    assert consumers["subscription_table"][queue.topic]["sub_string"] == "A || B"
    assert consumers["consume_type"] == "CONSUME_PASSIVELY"
    assert consumers["message_model"] == "CLUSTERING"


@pytest.mark.feature("Conflict reports")
@pytest.mark.ringmq_only("RocketMQ reports no conflicts")
def test_different_subscriptions(
    client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    broker = cluster.broker_of(queue)
    client.push_consumer(queue.topic, group, Options(tags="A"))
    alike = client.push_consumer(queue.topic, group, Options(tags="A"))
    until("both heartbeats", lambda: len(cluster.connections(group, queue)) == 2)
    assert conflict(broker, group) == ""
    alike.close()

    odd = client.push_consumer(queue.topic, group, Options(tags="B"))
    await_report(cluster, queue, group)
    odd.close()
    until("the conflict to end", lambda: not conflict(broker, group))


@pytest.mark.feature("Conflict reports")
@pytest.mark.ringmq_only("RocketMQ reports no conflicts")
def test_one_client_id_in_two_processes(
    client: Client, quick: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    broker = cluster.broker_of(queue)
    _, twin = (
        c.push_consumer(queue.topic, group, Options(instance=group)) for c in (client, quick)
    )
    await_report(cluster, queue, group)
    assert f"@{group}" in conflict(broker, group)
    twin.close()
    until("the conflict to end", lambda: not conflict(broker, group))
