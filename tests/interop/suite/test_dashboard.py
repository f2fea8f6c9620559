"""The calls that RocketMQ's dashboard (on 5.x) and exporter (on 4.9) make, and what they read."""

import re

import pytest

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import JAVA
from harness.model import ClientError, Message, Queue
from harness.process import now, until
from harness.server import CLUSTER_NAME
from harness.tools import Tools

pytestmark = [
    pytest.mark.clients(*JAVA),
    pytest.mark.feature("The dashboard's and exporter's calls"),
]

WHOLE, DECIMAL = r"-?\d+", r"-?[\d.E-]+"
STATUS_FORMS = {
    WHOLE: """bootTimestamp brokerVersion commitLogMaxOffset commitLogMinOffset dispatchBehindBytes
        dispatchMaxBuffer earliestMessageTimeStamp getMessageEntireTimeMax msgGetTotalTodayMorning
        msgGetTotalTodayNow msgGetTotalYesterdayMorning msgPutTotalTodayMorning msgPutTotalTodayNow
        msgPutTotalYesterdayMorning pageCacheLockTimeMills putMessageEntireTimeMax
        putMessageSizeTotal putMessageTimesTotal remainTransientStoreBufferNumbs
        startAcceptSendRequestTimeStamp"""
    + "".join(
        f" {pool}ThreadPoolQueue{figure}"
        for pool in ("send", "pull", "query")
        for figure in ("Size", "Capacity", "HeadWaitTimeMills")
    ),
    DECIMAL: "commitLogDiskRatio consumeQueueDiskRatio putMessageAverageSize",
    f"{DECIMAL} {DECIMAL} {DECIMAL}": "putTps getMissTps getFoundTps getTotalTps getTransferredTps",
    r"[\d.]+ \w+": "remainHowManyDataToFlush",
    r"Total : [\d.]+ \w+, Free : [\d.]+ \w+\.": "commitLogDirCapacity",
    r"(\[[^ :]+\]:\d+ )+|null": "putMessageDistributeTime",
}
"""The exporter drops a broker if one of these is missing, or has another form."""


def test_the_status_has_what_the_exporter_parses(tools: Tools, cluster: Cluster) -> None:
    status = tools.call("fetchBrokerRuntimeStats", cluster.brokers[0].address)["table"]
    for form, keys in STATUS_FORMS.items():
        for key in keys.split():
            assert re.fullmatch(form, status[key]), f"{key} is {status[key]}"


def test_topics_groups_and_messages(
    tools: Tools, client: Client, cluster: Cluster, queue: Queue, group: str
) -> None:
    topic, address = queue.topic, cluster.broker_of(queue).address
    config = {"groupName": group, "consumeEnable": True, "retryQueueNums": 1, "retryMaxTimes": 3}
    tools.call("createAndUpdateSubscriptionGroupConfig", address, config)
    producer = client.producer()
    sent = producer.send(queue, [Message(f"m{n}", keys=[f"k{n}"]) for n in range(3)])[1]
    consumer = client.push_consumer(topic, group)
    until("its offset", lambda: cluster.stored_offset(group, queue) == 3)
    producer.await_heartbeat(cluster.broker_of(queue))

    assert topic in tools.call("fetchAllTopicList")["topicList"]
    names = tools.call("examineBrokerClusterInfo")["clusterAddrTable"][CLUSTER_NAME]
    assert sorted(names) == ["broker-a", "broker-b"]
    assert tools.call("examineTopicConfig", address, topic)["writeQueueNums"] == 1
    assert topic in tools.call("getAllTopicConfig", address, 20_000)["topicConfigTable"]
    assert tools.call("examineSubscriptionGroupConfig", address, group)["retryMaxTimes"] == 3
    assert tools.call("queryTopicConsumeByWho", topic)["groupList"] == [group]
    [[_, offsets]] = tools.call("examineTopicStats", topic)["offsetTable"]
    assert (offsets["minOffset"], offsets["maxOffset"]) == (0, 3)
    [[_, offsets]] = tools.call("examineConsumeStats", group, topic)["offsetTable"]
    assert (offsets["brokerOffset"], offsets["consumerOffset"]) == (3, 3)
    assert 0 <= now() - offsets["lastTimestamp"] < 600_000
    assert "producers" in tools.call("getAllProducerInfo", address)["data"]
    [member] = tools.call("examineConsumerConnectionInfo", group)["connectionSet"]
    running = tools.call("getConsumerRunningInfo", group, member["clientId"], False)
    assert topic in [it["topic"] for it in running["subscriptionSet"]]

    def counted(name: str, key: str) -> bool:
        return bool(tools.call("viewBrokerStatsData", address, name, key)["statsDay"]["sum"] == 3)

    until("the sends are counted", lambda: counted("TOPIC_PUT_NUMS", topic))
    until("the pulls are counted", lambda: counted("GROUP_GET_NUMS", f"{topic}@{group}"))
    with pytest.raises(ClientError, match="not exist"):
        tools.call("viewBrokerStatsData", address, "TOPIC_PUT_NUMS", "absent")

    [found] = tools.call("queryMessage", topic, "k1", 64, 0, now() + 1000)["messageList"]
    assert bytes(found["body"]) == b"m1"
    assert tools.call("viewMessage", topic, sent.offset_id)["queueOffset"] == 1

    consumer.close()
    tools.call("deleteSubscriptionGroup", address, group, True)
    groups = tools.call("getAllSubscriptionGroup", address, 20_000)["subscriptionGroupTable"]
    assert group not in groups
