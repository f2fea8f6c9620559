"""`mqadmin` of both versions, and the figures that it prints."""

import json
import re
from pathlib import Path

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import JAVA
from harness.model import ClientError, Message, Options, Queue, bodies, numbered
from harness.process import until
from harness.remoting import Request, Response
from harness.server import CLUSTER_NAME, RINGMQ
from harness.tools import Tools

pytestmark = [pytest.mark.clients(*JAVA), pytest.mark.feature("`mqadmin`")]

EVERYWHERE = f"-c {CLUSTER_NAME}"


def fields(text: str, separator: str = ":") -> dict[str, str]:
    pairs = (line.partition(separator) for line in text.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def test_topics(tools: Tools, client: Client, cluster: Cluster, topic: str) -> None:
    tools.mqadmin(f"updateTopic {EVERYWHERE} -t {topic} -r 2 -w 2")
    until("the route", lambda: len(cluster.route(topic)) == 2)
    queue = Queue(topic, "broker-b", 1)
    client.producer().send(queue, numbered(5))
    cluster.await_readable(queue, 5)

    assert topic in tools.mqadmin("topicList").split()
    assert tools.mqadmin(f"topicClusterList -t {topic}").split() == [CLUSTER_NAME]
    assert cluster.brokers[1].address in tools.mqadmin(f"topicRoute -t {topic}")
    status = tools.rows(f"topicStatus -t {topic}", "broker-b")
    assert [row[1:4] for row in status] == [["0", "0", "0"], ["1", "0", "5"]]

    tools.mqadmin(f"updateTopicPerm {EVERYWHERE} -t {topic} -p 4")
    until("the new route", lambda: {it["perm"] for it in cluster.route(topic).values()} == {4})
    tools.mqadmin(f"deleteTopic {EVERYWHERE} -t {topic}")
    assert cluster.route(topic) == {}


@pytest.mark.clients("java5")
def test_a_compacted_topic_needs_keys(
    tools: Tools, client: Client, cluster: Cluster, topic: str
) -> None:
    tools.mqadmin(f"updateTopic {EVERYWHERE} -t {topic} -r 1 -w 1 -a +cleanup.policy=COMPACTION")
    until("the route", lambda: len(cluster.route(topic)) == 2)
    queue, producer = Queue(topic, "broker-b", 0), client.producer()
    with pytest.raises(ClientError, match="Required message key is missing") as refusal:
        producer.send(queue, [Message("no key")])
    assert refusal.value.code == Response.MESSAGE_ILLEGAL
    assert producer.send(queue, [Message("value", keys=["k"])])[0].offset == 0


def test_groups_and_offsets(
    tools: Tools, client: Client, cluster: Cluster, queue: Queue, group: str, product: str
) -> None:
    broker, topic = cluster.broker_of(queue), queue.topic
    tools.mqadmin(f"updateSubGroup {EVERYWHERE} -g {group} -r 5")
    assert fields(tools.mqadmin(f"getConsumerConfig -g {group}"), "=")["retryMaxTimes"] == "5"
    client.producer().send(queue, numbered(9))
    cluster.await_readable(queue, 9)
    where = {"consumerGroup": group, "topic": topic, "queueId": 0}
    broker.call(Request.UPDATE_OFFSET, None, commitOffset=4, **where).ok()
    # The tools find a group's brokers by this topic, which a consumer's heartbeat would create.
    cluster.create_topic(f"%RETRY%{group}", 1)

    [progress] = tools.rows(f"consumerProgress -g {group}", topic[:64])
    assert progress[1:5] == ["broker-b", "0", "9", "4"]
    assert "5" in progress[5:7]
    [stats] = tools.rows(f"brokerConsumeStats -b {broker.address}", topic[:64])
    assert stats[2:7] == ["broker-b", "0", "9", "4", "5"]
    [totals] = tools.rows(f"statsAll -t {topic}", topic[:64])
    assert totals[2] == "5"

    tools.mqadmin(f"resetOffsetByTime -g {group} -t {topic} -s 1")
    assert cluster.stored_offset(group, queue) == 0
    tools.mqadmin(f"skipAccumulatedMessage -g {group} -t {topic}")
    assert cluster.stored_offset(group, queue) == 9

    tools.mqadmin(f"deleteSubGroup {EVERYWHERE} -g {group} -r true")
    assert group not in broker.call(Request.ALL_GROUPS).json()["subscriptionGroupTable"]
    if tools.is_5 or product == RINGMQ:  # RocketMQ 5 does not know 4.9's name for -r.
        assert cluster.stored_offset(group, queue) is None


def test_connections(
    tools: Tools, client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    producer, broker = client.producer(), cluster.broker_of(queue)
    [sent] = producer.send(queue, [Message("once", "paid")])
    client.push_consumer(queue.topic, group, Options(tags="paid"))
    client.deliveries(1)
    [member] = until("the member", lambda: cluster.connections(group, queue))
    producer.await_heartbeat(broker)

    consumers = tools.mqadmin(f"consumerConnection -g {group}")
    assert member["clientId"] in consumers
    assert re.search(rf"{queue.topic}.* paid", consumers)
    assert producer.name in tools.mqadmin(f"producerConnection -g producers -t {queue.topic}")
    assert producer.name in tools.mqadmin(f"producer -b {broker.address}")
    status = tools.mqadmin(f"consumerStatus -g {group} -i {member['clientId']}")
    assert fields(status)["PROP_CONSUME_TYPE"] == "CONSUME_PASSIVELY"

    command = f"queryMsgByUniqueKey -t {queue.topic} -i {sent.unique_id}"
    assert "CR_SUCCESS" in tools.mqadmin(f"{command} -g {group} -d {member['clientId']}")
    assert bodies(client.deliveries(2)) == ["once", "once"]


def test_message_queries(tools: Tools, client: Client, cluster: Cluster, queue: Queue) -> None:
    topic, address = queue.topic, cluster.broker_of(queue).address
    sent = client.producer().send(queue, [Message(f"m{n}", keys=[f"k{n}"]) for n in range(3)])[1]
    cluster.await_readable(queue, 3)

    for command in [
        f"queryMsgById -i {sent.offset_id}" + (f" -t {topic}" if tools.is_5 else ""),
        f"queryMsgByUniqueKey -t {topic} -i {sent.unique_id}",
        f"queryMsgByOffset -t {topic} -b broker-b -i 0 -o 1",
    ]:
        found = fields(tools.mqadmin(command))
        body = Path(found["Message Body Path"])
        assert (found["Keys"], found["Queue Offset"], body.read_text()) == ("[k1]", "1", "m1")
        body.unlink()
    [by_key] = tools.rows(f"queryMsgByKey -t {topic} -k k1", sent.unique_id)
    assert by_key[1:3] == ["0", "1"]
    assert re.findall(r"BODY: (\w+)", tools.mqadmin(f"printMsg -t {topic}")) == ["m0", "m1", "m2"]
    assert "max: 3, min: 0" in tools.mqadmin(f"queryCq -t {topic} -q 0 -i 0 -c 2 -b {address}")

    assert "SEND_OK" in tools.mqadmin(f"sendMessage -t {topic} -p hello -b broker-b -i 0")
    assert bodies(client.read(queue, 4))[3] == "hello"


def test_the_cluster_and_its_brokers(
    tools: Tools, client: Client, cluster: Cluster, queue: Queue, scratch: Path
) -> None:
    address = cluster.broker_of(queue).address
    listed = tools.rows("clusterList", CLUSTER_NAME)
    assert [row[1:4] for row in listed] == [[it.name, "0", it.address] for it in cluster.brokers]
    assert all(row[4].startswith("V5_") for row in listed)

    def stored() -> int:
        return int(fields(tools.mqadmin(f"brokerStatus -b {address}"))["msgPutTotalTodayNow"])

    before = stored()
    client.producer().send(queue, numbered(7))
    assert stored() >= before + 7
    config = fields(tools.mqadmin(f"getBrokerConfig -b {address}"), "=")
    assert (config["brokerName"], config["flushDiskType"]) == ("broker-b", "ASYNC_FLUSH")
    assert fields(tools.mqadmin("getNamesrvConfig"), "=")["listenPort"] == str(cluster.namesrv.port)

    tools.mqadmin(f"exportMetadata {EVERYWHERE} -f {scratch / queue.topic}")
    exported = json.loads((scratch / queue.topic / "metadata.json").read_text())
    assert exported["topicConfigTable"][queue.topic]["readQueueNums"] == 1


def test_changing_settings(tools: Tools, cluster: Cluster, product: str) -> None:
    where = f"-b {cluster.brokers[0].address}"
    hours = "96" if tools.is_5 else "120"
    tools.mqadmin(f"updateBrokerConfig {where} -k fileReservedTime -v {hours}")
    assert fields(tools.mqadmin(f"getBrokerConfig {where}"), "=")["fileReservedTime"] == hours
    if product == RINGMQ:
        _, refusal = tools.attempt(f"updateBrokerConfig {where} -k storePathRootDir -v /")
        assert "cannot be changed remotely" in refusal


def test_the_name_servers_settings_and_write_permission(
    tools: Tools, cluster: Cluster, queue: Queue
) -> None:
    def value() -> str | None:
        answer = cluster.namesrv.call(Request.GET_KV, namespace="space", key=queue.topic)
        return answer.fields["value"] if answer.code == Response.OK else None

    tools.mqadmin(f"updateKvConfig -s space -k {queue.topic} -v one")
    assert value() == "one"
    tools.mqadmin(f"deleteKvConfig -s space -k {queue.topic}")
    assert value() is None

    try:
        tools.mqadmin("wipeWritePerm -b broker-b")
        assert cluster.route(queue.topic)["broker-b"]["perm"] == 4
    finally:
        tools.mqadmin("addWritePerm -b broker-b")
    assert cluster.route(queue.topic)["broker-b"]["perm"] == 6
