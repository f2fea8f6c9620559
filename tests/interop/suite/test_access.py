"""Signed requests, users through mqadmin, tenants and quotas."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import settings
from harness.client import Client
from harness.cluster import Cluster
from harness.driver import Driver
from harness.model import Message, Options, Queue, failing, numbered, transactional
from harness.process import ringmq, until
from harness.remoting import Response
from harness.security import ROOT_USER, require_users, secret_of, signing, write_credentials
from harness.server import CLUSTER_NAME, RINGMQ
from harness.tools import Tools

ACCOUNTS = f"""
accounts:
- accessKey: {ROOT_USER}
  secretKey: {secret_of(ROOT_USER)}
  admin: true
- accessKey: shopkeeper
  secretKey: {secret_of("shopkeeper")}
  defaultTopicPerm: DENY
  defaultGroupPerm: DENY
  topicPerms:
  - Orders=PUB|SUB
  groupPerms:
  - billing=SUB
"""

Operator = Callable[[str], str]


@pytest.fixture
def cluster(scratch: Path, product: str, topic: str) -> Iterator[Cluster]:
    """One master. It is not running yet."""
    with closing(Cluster(scratch / topic, product, [product])) as cluster:
        cluster.brokers[0].config |= settings.QUICK
        yield cluster


@pytest.fixture
def operator(cluster: Cluster, product: str) -> Operator:
    """Runs ringmq's command line as the admin."""
    if product != RINGMQ:
        pytest.skip("RocketMQ 5.5 reads no plain_acl.yml, and has no tenants or quotas")
    file = write_credentials(cluster.namesrv.home / "tools.yml", ROOT_USER)
    options = [f"--credentials={file}", f"-n{cluster.namesrv_addresses}"]
    return lambda words: ringmq(*words.split(), *options)


def refusal(client: Client, options: Options, topic: str) -> str:
    sent, error = client.producer(options).try_send(topic, [Message("refused")])
    assert sent == [] and error
    return str(error)


@pytest.mark.feature("Access control by `plain_acl.yml`")
@pytest.mark.clients("java4", "java5", "java5-binary", "go")
def test_an_account_does_all_that_a_client_does_but_only_where_it_may(
    quick: Client, cluster: Cluster, operator: Operator
) -> None:
    [broker] = cluster.brokers
    (broker.home / "conf").mkdir()
    (broker.home / "conf/plain_acl.yml").write_text(ACCOUNTS)
    broker.config["aclEnable"] = "true"
    cluster.start()
    for topic in ("Orders", "Payroll"):
        operator(f"topic create {topic} --queues 1")
    queue, ours = Queue("Orders", broker.name, 0), signing("shopkeeper")

    producer = quick.producer(ours)
    producer.send(queue, [Message("größer 大", keys=["k"]), failing("retried", 1)])
    producer.send(queue, numbered(2), "batch")
    producer.send(queue, [Message("oneway")], "oneway")
    transactions = [
        transactional("now", "commit", "commit"),
        transactional("asked", "unknown", "commit"),
    ]
    quick.transactor("payers", ours).send("Orders", transactions)
    consumer = quick.push_consumer("Orders", "billing", signing("shopkeeper", flaky=True))

    def consumed() -> list[str]:
        return sorted(it.body for it in quick.deliveries() if it.consumer == consumer.name)

    until("all of them, and the retry", lambda: len(consumed()) == 8)
    batch = [it.body for it in numbered(2)]
    assert consumed() == sorted(
        ["größer 大", "retried", "retried", "oneway", "now", "asked", *batch]
    )
    if quick.name != "go":
        found = producer.call("find_by_key", topic="Orders", key="k")
        assert [it["body"] for it in found] == ["größer 大"]

    assert "no permission to Pub" in refusal(quick, ours, "Payroll")
    assert "not signed" in refusal(quick, Options(), "Orders")
    wrong = Options(access_key="shopkeeper", secret_key="a guess")
    assert "secret key is wrong" in refusal(quick, wrong, "Orders")


@pytest.mark.feature("Users and policies of RocketMQ 5")
@pytest.mark.clients("java5")
def test_mqadmin_manages_users_and_policies(client: Client, cluster: Cluster, product: str) -> None:
    [broker] = cluster.brokers
    require_users(broker)
    if product == RINGMQ:
        secret = broker.home / "cluster.secret"
        secret.touch(0o600)
        secret.write_text(secret_of("the whole cluster"))
        for server in cluster.servers:
            server.config["clusterSecretFile"] = secret
    cluster.start()
    home = broker.home.with_name("mqadmin")
    with closing(Driver("java5-tools", home)) as driver:
        write_credentials(home / "conf/tools.yml", ROOT_USER)
        tools, everywhere, here = (
            Tools(driver, cluster),
            f"-c {CLUSTER_NAME}",
            f"-b {broker.address}",
        )
        tools.mqadmin(f"updateTopic {everywhere} -t Orders")
        assert "Orders" in tools.mqadmin("topicList")
        tools.mqadmin(f"createUser {everywhere} -u checkout -p {secret_of('checkout')}")
        producer = client.producer(signing("checkout"))

        def outcome() -> int | None:
            queue = Queue("Orders", broker.name, 0)
            _, error = producer.try_send(queue, [Message("hello")])
            return error.code if error else Response.OK

        until("a refusal", lambda: outcome() == Response.NO_PERMISSION)
        entry = "-s User:checkout -r Topic:Ord*"
        tools.mqadmin(f"createAcl {everywhere} {entry} -a Pub -i 127.0.0.0/8 -d Allow")
        until("a send", lambda: outcome() == Response.OK)
        for command in (f"getAcl {here} -s User:checkout", f"listAcl {here}"):
            [row] = tools.rows(command, "User:checkout")
            assert row == [
                "User:checkout",
                "Custom",
                "Topic:Ord*",
                "[Pub]",
                "[127.0.0.0/8]",
                "Allow",
            ]
        for change, undoing in [
            (
                f"updateAcl {everywhere} {entry} -a Pub -d Deny",
                f"updateAcl {everywhere} {entry} -a All -d Allow",
            ),
            (
                f"updateUser {everywhere} -u checkout -s disable",
                f"updateUser {everywhere} -u checkout -s enable",
            ),
            (f"deleteAcl {everywhere} {entry}", f"updateUser {everywhere} -u checkout -t Super"),
        ]:
            tools.mqadmin(change)
            until(f"the effect of {change}", lambda: outcome() == Response.NO_PERMISSION)
            tools.mqadmin(undoing)
            until(f"the effect of {undoing}", lambda: outcome() == Response.OK)
        for command in (f"getUser {here} -u checkout", f"listUser {here}"):
            [row] = tools.rows(command, "checkout")
            assert row[-2:] == ["Super", "enable"]
            assert (secret_of("checkout") in row) == (product != RINGMQ)
        tools.mqadmin(f"deleteUser {everywhere} -u checkout")
        until("a refusal", lambda: outcome() == Response.NO_PERMISSION)
        tools.mqadmin(f"deleteTopic {everywhere} -t Orders")
        assert cluster.route("Orders") == {}


@pytest.mark.feature("Tenants and quotas")
def test_a_namespace_is_a_tenant_with_quotas(
    quick: Client, cluster: Cluster, operator: Operator
) -> None:
    [broker] = cluster.brokers
    require_users(broker)
    cluster.start()
    secret = broker.home / "ann.secret"
    secret.write_text(secret_of("ann"))
    operator("tenant create shop messages_in=20 messages_out=20 topics=1")
    operator(f"user create ann --tenant shop --secret-file {secret}")
    operator("acl grant ann * --actions pub,sub")
    operator("topic create shop%Orders --queues 1")

    ours = signing("ann", namespace="shop")
    quick.producer(ours).send("Orders", [*numbered(30), failing("retried", 1)])
    quick.push_consumer("Orders", "billing", signing("ann", namespace="shop", flaky=True))
    assert [it.body for it in quick.deliveries(32)].count("retried") == 2
    assert "confined to the namespace shop" in refusal(quick, signing("ann"), "Orders")
    assert "quota topics of 1" in refusal(quick, ours, "More")
