"""ringmq's users, tenants and quotas under Kafka's clients."""

from collections.abc import Callable
from contextlib import closing

import pytest

from harness.cluster import Cluster
from harness.kafka.client import Admin
from harness.kafka.model import Error, Position, numbered, values
from harness.kafka.security import sasl
from harness.kafka.wire import Probe, batch
from harness.process import ringmq, until
from harness.security import ROOT_USER, secret_of, write_credentials

from .helpers import SHARED, Connect, refused

pytestmark = [SHARED, pytest.mark.ringmq_only("they are managed with ringmq's commands")]
Operator = Callable[[str], str]


@pytest.fixture
def operator(guarded: Cluster) -> Operator:
    """Runs ringmq's command line as the admin. A new user's secret is `secret_of` it."""
    file = write_credentials(guarded.namesrv.home / "tools.yml", ROOT_USER)

    def run(line: str) -> str:
        words = line.split()
        if words[:2] == ["user", "create"]:
            secret = file.with_name("user.secret")
            secret.write_text(secret_of(words[2]))
            words.append(f"--secret-file={secret}")
        return ringmq(*words, f"--credentials={file}", f"-n{guarded.namesrv_addresses}")

    return run


def test_a_tenant_sees_only_its_own_and_without_the_prefix(
    connect: Connect, operator: Operator, guarded: Cluster, client_name: str
) -> None:
    shop, user = f"shop-{client_name}", f"ann-{client_name}"
    operator(f"tenant create {shop}")
    operator(f"user create {user} --tenant {shop} --admin")
    operator(f"topic create {shop}%orders --queues 1")
    operator(f"topic create payroll-{client_name} --queues 1")
    ann = connect(client_name, sasl(client_name, user, "SCRAM-SHA-256"))
    admin = ann.admin()
    admin.create_topic("returns")
    assert admin.topics() == ["orders", "returns"]
    ann.producer().send("orders", numbered(3))
    consumer = ann.consumer("billing").subscribe("orders")
    assert values(consumer.take(3)) == values(numbered(3))
    consumer.commit()
    assert admin.groups() == ["billing"]
    assert admin.group_offsets("billing") == [Position("orders", 0, 3)]
    assert admin.group("billing").members == {consumer.name: [0]}
    with refused(Error.UNKNOWN_TOPIC_OR_PARTITION):
        admin.partitions(f"payroll-{client_name}")
    assert f"{shop}%returns" in operator("topic list")
    assert f"{shop}%billing" in operator("group list")


def test_a_user_does_only_what_it_may(
    connect: Connect, operator: Operator, client_name: str, topic: str, group: str
) -> None:
    user = f"reader-{client_name}"
    root = connect(client_name, sasl(client_name, ROOT_USER))
    for name in (topic, f"secret-{topic}"):
        root.admin().create_topic(name)
        root.producer().send(name, numbered(1))
    operator(f"user create {user}")
    operator(f"acl grant {user} Topic:{topic} Group:{group} --actions sub")
    reader = connect(client_name, sasl(client_name, user))
    with closing(reader.consumer(group)) as consumer:
        assert values(consumer.subscribe(topic).take(1)) == ["r0"]
    assert reader.admin().topics() == [topic]
    with refused(Error.TOPIC_AUTHORIZATION_FAILED):
        reader.producer({"enable.idempotence": "false"}).send(topic, numbered(1))
    with refused(Error.TOPIC_AUTHORIZATION_FAILED):
        reader.admin().delete_topic(topic)
    with refused(Error.TOPIC_AUTHORIZATION_FAILED):
        reader.consumer(group).subscribe(f"secret-{topic}").take(1)
    with refused(Error.GROUP_AUTHORIZATION_FAILED):
        reader.consumer(f"other-{group}").subscribe(topic).take(1)


def test_a_quota_throttles_and_loses_nothing(
    admin: Admin, cluster: Cluster, probe: Probe, topic: str
) -> None:
    admin.create_topic(topic)
    data, offsets = batch(*values(numbered(10))), []

    def throttled() -> bool:
        error, offset = probe.produce(topic, data)
        assert error == Error.NONE
        offsets.append(offset)
        return probe.throttle > 0

    assert not throttled() and probe.fetch(topic, {0: 0}).throttle == 0
    quotas = ("messages_in=20", "messages_out=20")
    ringmq("quota", "set", "topic", topic, *quotas, "-n", cluster.namesrv_addresses)
    until("a throttled produce", throttled, pause=0)
    assert offsets == list(range(0, 10 * len(offsets), 10))
    until("a throttled fetch", lambda: probe.fetch(topic, {0: 0}).throttle > 0, pause=0)
    until("a fetch to be served again", lambda: probe.fetch(topic, {0: 0}).offsets()[0])
