"""Half messages, their ends and check-backs."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import JAVA
from harness.model import ClientError, Message, Queue, bodies, position, transactional
from harness.process import until
from harness.remoting import Response
from harness.server import RINGMQ
from harness.settings import CHECK_INTERVAL, CHECK_MAX, TRANSACTION_TIMEOUT

pytestmark = pytest.mark.feature("Transactions")

UNDECIDED_TOPIC = "TRANS_CHECK_MAX_TIME_TOPIC"
TRANSACTION_BITS = 12
COMMITTED = 8


def test_commit_and_rollback(client: Client, queue: Queue, group: str) -> None:
    message = Message("committed", "Tag", ["key"], 7, transactional("", "commit").properties)
    others = [transactional("rolled back", "rollback"), transactional("open", "unknown")]
    *_, sent = client.transactor(group).send(queue.topic, [*others, message])

    [got] = client.read(queue, 1)
    assert (got.body, got.flag, got.offset) == ("committed", 7, 0)
    assert (sent.queue, got.unique_id) == (queue, sent.unique_id)
    assert (got.properties["TAGS"], got.properties["KEYS"].split()) == ("Tag", ["key"])
    assert got.properties["PGROUP"] == group
    assert got.sys_flag & TRANSACTION_BITS == COMMITTED
    assert got.prepared_offset == position(sent.offset_id)


def test_check_backs(
    client: Client, cluster: Cluster, product: str, queue: Queue, group: str
) -> None:
    messages = [
        transactional("decided", "commit"),
        transactional("committed", "unknown", "commit"),
        transactional("rolled back", "unknown", "rollback"),
        transactional("undecided", "unknown", "unknown"),
    ]
    transactor = client.known_transactor(queue, group)
    sent = dict(zip(bodies(messages), transactor.send(queue.topic, messages), strict=True))

    undecided = cluster.await_queue(UNDECIDED_TOPIC, queue.broker)
    [abandoned] = until(
        "the checks to run out",
        lambda: [m for m in client.read(undecided) if m.properties["PGROUP"] == group],
    )
    assert (abandoned.body, abandoned.unique_id) == ("undecided", sent["undecided"].unique_id)
    assert abandoned.properties["REAL_TOPIC"] == queue.topic
    assert abandoned.properties["TRANSACTION_CHECK_TIMES"] == str(CHECK_MAX)
    assert set(bodies(client.read(queue, 2))) == {"decided", "committed"}

    until("the last check", lambda: bodies(client.deliveries()).count("undecided") >= CHECK_MAX)
    checks = [m for m in client.deliveries() if m.body in sent]
    assert {m.sys_flag for m in [abandoned, *checks]} == {0}
    for check in checks:
        assert check.queue.topic == queue.topic
        assert check.properties["UNIQ_KEY"] == sent[check.body].unique_id
        assert check.received_at >= check.born_timestamp + TRANSACTION_TIMEOUT
    assert set(bodies(checks)) == {"committed", "rolled back", "undecided"}
    fruitless = [m for m in checks if m.body == "undecided"]
    counts = [int(m.properties["TRANSACTION_CHECK_TIMES"]) for m in fruitless]
    assert sorted(counts) == list(range(1, CHECK_MAX + 1))
    if product == RINGMQ:  # RocketMQ commits twice if it checks again before the first answer.
        assert cluster.max_offset(queue) == 2
    last = fruitless[-1]
    pauses = (CHECK_MAX - 1) * CHECK_INTERVAL
    assert last.received_at >= last.born_timestamp + TRANSACTION_TIMEOUT + pauses


@pytest.mark.clients(*JAVA)
@pytest.mark.ringmq_only("RocketMQ delivers a message for every commit")
def test_the_first_decision_wins(client: Client, queue: Queue, group: str) -> None:
    transactor = client.transactor(group)
    messages = [transactional("committed", "commit"), transactional("rolled back", "rollback")]
    for sent in transactor.send(queue.topic, messages):
        transactor.end(sent, "commit")
    transactor.send(queue.topic, [transactional("last", "commit")])
    until("the last commit", lambda: "last" in bodies(client.read(queue)))
    assert bodies(client.read(queue)) == ["committed", "last"]


class TestRejection:
    @pytest.fixture(scope="class")
    def cluster(self, scratch: Path, product: str) -> Iterator[Cluster]:
        with closing(Cluster(scratch / "no-transactions", product, [product])) as cluster:
            cluster.brokers[0].config["rejectTransactionMessage"] = "true"
            cluster.start()
            yield cluster

    def test_a_broker_may_reject_transactions(
        self, client: Client, cluster: Cluster, topic: str, group: str
    ) -> None:
        [queue] = cluster.create_topic(topic, 1)
        with pytest.raises(ClientError) as refusal:
            client.transactor(group).send(topic, [transactional("half", "commit")])
        assert refusal.value.code == Response.NO_PERMISSION
        assert client.producer().send(queue, [Message("plain")])[0].offset == 0
