"""Clusters halfway through a migration. With --server rocketmq both halves are RocketMQ."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.model import bodies, numbered
from harness.process import attempt, ringmq, until
from harness.server import ROCKETMQ

pytestmark = pytest.mark.xdist_group("mixed")


@pytest.fixture(scope="module", params=["java-namesrv", "java-broker"])
def cluster(request: pytest.FixtureRequest, scratch: Path, product: str) -> Iterator[Cluster]:
    namesrv, broker = (
        (ROCKETMQ, product) if request.param == "java-namesrv" else (product, ROCKETMQ)
    )
    with closing(Cluster(scratch / request.param, namesrv, [broker])) as cluster:
        cluster.start()
        yield cluster


def test_a_mixed_cluster_moves_messages(
    client: Client, cluster: Cluster, topic: str, group: str
) -> None:
    client.producer().send(topic, numbered(100))
    until("the broker to register the new topic", lambda: cluster.route(topic))
    client.push_consumer(topic, group)
    assert sorted(bodies(client.deliveries(100))) == sorted(bodies(numbered(100)))


def test_a_broker_gets_only_the_retention_that_it_knows(
    cluster: Cluster, topic: str, product: str
) -> None:
    namesrv = f"-n{cluster.namesrv_addresses}"
    ringmq("topic", "create", topic, "--cleanup-policy=compact", namesrv)
    [placement] = json.loads(ringmq("topic", "show", topic, "--json", namesrv))["placements"]
    is_rocketmq = placement["retention"] is None
    assert is_rocketmq or product != ROCKETMQ
    assert placement["attributes"] == {"cleanup.policy": "COMPACTION" if is_rocketmq else "compact"}
    for words in (["update", topic, "--retention=7d"], ["purge", topic, "--yes"]):
        done = attempt("topic", *words, namesrv)
        assert (done.returncode, "is RocketMQ" in done.stderr) == (int(is_rocketmq), is_rocketmq)
