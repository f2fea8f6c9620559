"""Kafka's shell tools, and kcat."""

import json
import subprocess
from pathlib import Path

import pytest

from harness.kafka.client import Admin, KafkaClient, settle
from harness.kafka.model import Position, numbered
from harness.process import PATIENCE, installed, until

from .helpers import SHARED, Shell, rows

pytestmark = SHARED


def test_topics_and_configs(shell: Shell, admin: Admin, topic: str) -> None:
    this = f"--topic {topic}"
    created = shell("TopicCommand", f"--create {this} --config max.message.bytes=5000")
    assert f"Created topic {topic}." in created
    until("the topic", lambda: topic in shell("TopicCommand", "--list").split())
    shell("TopicCommand", f"--alter {this} --partitions 20")
    until("20 partitions", lambda: len(admin.partitions(topic)) == 20)
    summary, *partitions = shell("TopicCommand", f"--describe {this}").splitlines()
    assert "PartitionCount: 20\tReplicationFactor: 1" in summary
    assert "max.message.bytes=5000" in summary
    [node] = admin.nodes()
    assert sum(f"Leader: {node}\tReplicas: {node}\tIsr: {node}" in it for it in partitions) == 20
    for trouble in ("under-replicated", "unavailable", "under-min-isr"):
        assert shell("TopicCommand", f"--describe {this} --{trouble}-partitions") == ""

    stamped = "message.timestamp.type=LogAppendTime"
    change = f"--add-config {stamped} --delete-config max.message.bytes"
    shell("ConfigCommand", f"--alter {this} {change}")
    until("the config", lambda: stamped in shell("ConfigCommand", f"--describe {this}"))
    assert "max.message.bytes" not in shell("ConfigCommand", f"--describe {this}")
    assert "num.partitions=" in shell("ConfigCommand", f"--describe --all --broker {node}")
    shell("TopicCommand", f"--delete {this}")
    until("the topic to go", lambda: topic not in admin.topics())


def test_console_clients_and_offsets(
    shell: Shell, admin: Admin, scratch: Path, topic: str, group: str
) -> None:
    admin.create_topic(topic)
    lines = "a\tone\nb\ttwo\nc\tthree\n"
    shell("ConsoleProducer", f"--topic {topic} --reader-property parse.key=true", lines)
    reading = f"--topic {topic} --group {group} --from-beginning --max-messages 3"
    assert shell("consumer.ConsoleConsumer", f"{reading} --formatter-property print.key=true") == (
        lines
    )
    assert admin.group_offsets(group) == [Position(topic, 0, 3)]

    file = scratch / f"{topic}.json"
    wanted = {"topic": topic, "partition": 0, "offset": 1}
    file.write_text(json.dumps({"version": 1, "partitions": [wanted]}))
    assert "low_watermark: 1" in shell("DeleteRecordsCommand", f"--offset-json-file {file}")
    for time, offset in [("earliest", 1), ("latest", 3), ("1", 1)]:
        assert shell("GetOffsetShell", f"--topic {topic} --time {time}") == f"{topic}:0:{offset}\n"


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_groups(
    shell: Shell, java: KafkaClient, admin: Admin, topic: str, group: str, protocol: str
) -> None:
    def groups(words: str) -> str:
        return shell("consumer.group.ConsumerGroupCommand", words)

    admin.create_topic(topic)
    java.producer().send(topic, numbered(5))
    consumer = java.consumer(group, {"group.protocol": protocol}).subscribe(topic)
    settle([consumer], 1)
    consumer.commit(Position(topic, 0, 2))
    this = f"--group {group}"
    until("a stable group", lambda: rows(groups("--list --state"), group) == [[group, "Stable"]])
    assert rows(shell("GroupsCommand", "--list"), group) == [[group, protocol.title(), "consumer"]]
    [offsets] = rows(groups(f"--describe {this}"), group)
    assert offsets[1:6] + offsets[-2:] == [topic, "0", "2", "5", "3", "/127.0.0.1", consumer.name]
    [member] = rows(groups(f"--describe {this} --members --verbose"), group)
    assert f"{topic}:0" in member
    assert rows(groups(f"--describe {this} --state"), group)[0][-2:] == ["Stable", "1"]

    consumer.close()
    until("an empty group", lambda: admin.group(group).state == "EMPTY")
    for how, offset in [("--shift-by 1", 3), ("--to-earliest", 0), ("--by-duration PT0S", 5)]:
        groups(f"--reset-offsets {this} --topic {topic} {how} --execute")
        assert admin.group_offsets(group) == [Position(topic, 0, offset)]
    assert "successful" in groups(f"--delete {this}")
    assert group not in groups("--list").split()


def test_the_cluster(shell: Shell, admin: Admin, bootstrap: str, topic: str) -> None:
    admin.create_topic(topic)
    assert shell("ClusterTool", "cluster-id").startswith("Cluster ID: ")
    versions = shell("BrokerApiVersionsCommand", "")
    assert versions.startswith(bootstrap) and "Fetch(1): 4 to " in versions
    assert f'"{topic}-0"' in shell("LogDirsCommand", f"--describe --topic-list {topic}")


def test_the_performance_tools(shell: Shell, admin: Admin, topic: str) -> None:
    admin.create_topic(topic, 4)
    load = f"--topic {topic} --num-records 2000"
    assert "2000 records sent" in shell(
        "ProducerPerformance", f"{load} --record-size 1024 --throughput -1"
    )
    assert shell("ConsumerPerformance", load).splitlines()[-1].split(", ")[4] == "2000"


def test_kcat_sends_and_reads(bootstrap: str, topic: str) -> None:
    def kcat(*words: str, text: str = "") -> str:
        command = [installed("kcat"), "-b", bootstrap, "-t", topic, *words]
        return subprocess.check_output(command, input=text, text=True, timeout=PATIENCE)

    kcat("-P", text="hello\n")
    assert kcat("-C", "-e") == "hello\n"
    # Its old librdkafka compresses only for a broker that lists old versions too.
    kcat("-P", "-p", "0", "-z", "gzip", text="x" * 1000 + "\n")
    assert sorted(kcat("-C", "-e").split()) == ["hello", "x" * 1000]
