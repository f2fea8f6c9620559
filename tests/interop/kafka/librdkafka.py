"""Serves the suite's requests with librdkafka. harness/driver.py has the protocol."""

import json
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import confluent_kafka as rd
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

Json = dict[str, Any]
TIMEOUT = 60
_actors: dict[str, Any] = {}


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode("latin-1")


def _failure(error: Any) -> Json:
    """librdkafka's own errors have negative codes."""
    if isinstance(error, KafkaException):
        error = error.args[0]
    return {"code": error.code() if hasattr(error, "code") else None, "text": str(error)}


def _partition(topic: str, partition: int, offset: int, metadata: str) -> TopicPartition:
    return TopicPartition(topic, partition, rd.OFFSET_INVALID if offset < 0 else offset, metadata)


def _position(at: Any) -> Json:
    if at.error:
        raise KafkaException(at.error)
    place = {"topic": at.topic, "partition": at.partition}
    return place | {"offset": at.offset, "metadata": at.metadata or ""}


def _only(futures: dict[Any, Any]) -> Any:
    [future] = futures.values()
    return future.result()


class Producer:
    def __init__(self, config: Json) -> None:
        self._errors: list[Any] = []
        self._client: Any = rd.Producer(config | {"error_cb": self._errors.append})

    def send(self, topic: str, records: list[Json]) -> list[Json]:
        answers: list[Json] = [{} for _ in records]

        def note(number: int, error: Any, sent: Any) -> None:
            answers[number] = {
                "partition": sent.partition(),
                "offset": -1 if sent.offset() is None else sent.offset(),
                "timestamp": sent.timestamp()[1],
                "error": _failure(error) if error else None,
            }

        for number, record in enumerate(records):
            self._client.produce(
                topic,
                _bytes(record["value"]),
                _bytes(record["key"]),
                partition=-1 if record["partition"] is None else record["partition"],
                timestamp=record["timestamp"] or 0,
                headers=[(name, _bytes(value)) for name, value in record["headers"]],
                on_delivery=partial(note, number),
            )
        while self._client.flush(0.1):
            # It tries a refused login again and again, and tells only this callback.
            for error in self._errors:
                if error.code() == rd.KafkaError._AUTHENTICATION:
                    raise KafkaException(error)
        return answers

    def init_transactions(self) -> None:
        self._client.init_transactions(TIMEOUT)

    def begin(self) -> None:
        self._client.begin_transaction()

    def send_offsets(self, positions: list[Json], group: str, name: str | None) -> None:
        if name:
            metadata = _actors[name].group_metadata()
        else:
            # Only a consumer gives out a group's metadata. This one has no broker to join at.
            with closing(Consumer({"group.id": group, "log_level": 0})) as outsider:
                metadata = outsider.group_metadata()
        offsets = [_partition(**at) for at in positions]
        self._client.send_offsets_to_transaction(offsets, metadata, TIMEOUT)

    def commit(self) -> None:
        self._client.commit_transaction(TIMEOUT)

    def abort(self) -> None:
        self._client.abort_transaction(TIMEOUT)

    def close(self) -> None:
        self._client.purge()


class Consumer:
    def __init__(self, config: Json) -> None:
        self._client: Any = rd.Consumer(config)
        self._revoked: list[int] = []
        self._pinned: Any = None

    def subscribe(self, topic: str) -> None:
        self._client.subscribe(
            [topic], on_revoke=lambda _, lost: self._revoked.extend(at.partition for at in lost)
        )

    def subscribe_pattern(self, topic: str) -> None:
        self._client.subscribe([f"^{topic}"])

    def assign(self, positions: list[Json]) -> None:
        self._client.assign([_partition(**at) for at in positions])

    def poll(self, millis: int) -> list[Json]:
        messages = self._client.consume(1, millis / 1000)
        messages += self._client.consume(500, 0) if messages else []
        return [self._describe(message) for message in messages]

    @staticmethod
    def _describe(message: Any) -> Json:
        if message.error():
            raise KafkaException(message.error())
        kind, timestamp = message.timestamp()
        return {
            "topic": message.topic(),
            "partition": message.partition(),
            "offset": message.offset(),
            "key": _text(message.key()),
            "value": _text(message.value()),
            "headers": [(name, _text(value)) for name, value in message.headers() or []],
            "timestamp": timestamp,
            "append_time": kind == rd.TIMESTAMP_LOG_APPEND_TIME,
            "leader_epoch": message.leader_epoch(),
        }

    def assignment(self) -> list[int]:
        return [at.partition for at in self._client.assignment()]

    def group_metadata(self) -> Any:
        return self._pinned or self._client.consumer_group_metadata()

    def pin_generation(self) -> None:
        self._pinned = self._client.consumer_group_metadata()

    def revoked(self) -> list[int]:
        return self._revoked

    def commit(self, positions: list[Json]) -> None:
        given = {"offsets": [_partition(**at) for at in positions]} if positions else {}
        for at in self._client.commit(**given, asynchronous=False):
            _position(at)

    def committed(self, positions: list[Json]) -> Json | None:
        [at] = self._client.committed([_partition(**positions[0])], TIMEOUT)
        position = _position(at)
        return position if at.offset >= 0 else None

    def bounds(self, positions: list[Json]) -> Any:
        return self._client.get_watermark_offsets(_partition(**positions[0]), TIMEOUT)

    def offset_at(self, positions: list[Json], millis: int) -> int | None:
        wanted = _partition(**positions[0] | {"offset": millis})
        [at] = self._client.offsets_for_times([wanted], TIMEOUT)
        offset: int = _position(at)["offset"]
        return offset if offset >= 0 else None

    def close(self) -> None:
        self._client.close()


class Admin:
    def __init__(self, config: Json) -> None:
        self._client: Any = AdminClient(config)

    def nodes(self) -> dict[int, str]:
        cluster = self._client.describe_cluster().result()
        return {node.id: f"{node.host}:{node.port}" for node in cluster.nodes}

    def topics(self) -> list[str]:
        return list(self._client.list_topics(timeout=TIMEOUT).topics)

    def create_topic(
        self, topic: str, count: int, replicas: int, changes: dict[str, str], dry_run: bool
    ) -> None:
        wanted = NewTopic(topic, count, replicas, config=changes)
        _only(self._client.create_topics([wanted], validate_only=dry_run))

    def delete_topic(self, topic: str) -> None:
        _only(self._client.delete_topics([topic]))

    def partitions(self, topic: str) -> list[Json]:
        return [
            {
                "leader": it.leader.id if it.leader else -1,
                "replicas": [node.id for node in it.replicas],
                "in_sync": [node.id for node in it.isr],
            }
            for it in _only(self._client.describe_topics(rd.TopicCollection([topic]))).partitions
        ]

    def grow(self, topic: str, count: int) -> None:
        _only(self._client.create_partitions([NewPartitions(topic, count)]))

    def configs(self, topic: str) -> Json:
        entries = _only(self._client.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]))
        return {name: entry.value for name, entry in entries.items()}

    def configure(self, topic: str, changes: Json) -> None:
        steps = [
            ConfigEntry(
                name,
                value,
                incremental_operation=AlterConfigOpType["DELETE" if value is None else "SET"],
            )
            for name, value in changes.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=steps)
        _only(self._client.incremental_alter_configs([resource]))

    def delete_records(self, positions: list[Json]) -> Any:
        return _only(self._client.delete_records([_partition(**positions[0])])).low_watermark

    def groups(self) -> list[str]:
        return [it.group_id for it in self._client.list_consumer_groups().result().valid]

    def group(self, group: str) -> Json:
        found = _only(self._client.describe_consumer_groups([group]))
        members = {
            it.client_id: sorted(at.partition for at in it.assignment.topic_partitions)
            for it in found.members
        }
        return {"state": found.state.name, "assignor": found.partition_assignor, "members": members}

    def delete_group(self, group: str) -> None:
        _only(self._client.delete_consumer_groups([group]))

    def group_offsets(self, group: str) -> list[Json]:
        found = self._client.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        return [_position(at) for at in _only(found).topic_partitions]

    def set_offsets(self, group: str, positions: list[Json]) -> None:
        wanted = ConsumerGroupTopicPartitions(group, [_partition(**at) for at in positions])
        for at in _only(self._client.alter_consumer_group_offsets([wanted])).topic_partitions:
            _position(at)

    def close(self) -> None:
        pass


_KINDS: dict[str, Callable[[Json], Any]] = {
    "producer": Producer,
    "consumer": Consumer,
    "admin": Admin,
}


def main() -> None:
    writing = threading.Lock()

    def run(op: str, actor: str, **arguments: Any) -> Any:
        if op == "open":
            _actors[actor] = _KINDS[arguments["kind"]](arguments["config"])
            return None
        return getattr(_actors.pop(actor) if op == "close" else _actors[actor], op)(**arguments)

    def answer(request: Json) -> None:
        reply = {"id": request.pop("id")}
        try:
            reply["result"] = run(**request)
        except Exception as error:
            traceback.print_exc()
            reply["error"] = _failure(error)
        with writing:
            print(json.dumps(reply), flush=True)

    for line in sys.stdin:
        threading.Thread(target=answer, args=[json.loads(line)]).start()
    os._exit(0)


if __name__ == "__main__":
    main()
