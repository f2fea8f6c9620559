"""Name servers and their master brokers, and what tests need to ask them directly."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.model import Queue
from harness.network import Host
from harness.process import until
from harness.remoting import Request, Response
from harness.server import RINGMQ, Broker, NameServer, Server, free_port

DEFAULT_TOPIC = "TBW102"
READ_WRITE = 6


def lock_request(group: str, holder: str, queue: Queue) -> dict[str, Any]:
    wanted = {"topic": queue.topic, "brokerName": queue.broker, "queueId": queue.id}
    return {"consumerGroup": group, "clientId": holder, "mqSet": [wanted]}


class Cluster:
    def __init__(
        self,
        home: Path,
        namesrv: str,
        brokers: list[str],
        *,
        namesrvs: int = 1,
        new_host: Callable[[], Host] = Host,
    ) -> None:
        """Takes each server's product. Brokers are named broker-a, broker-b and so on."""
        self.namesrvs = [
            NameServer(namesrv, home / f"namesrv-{n}", new_host()) for n in range(namesrvs)
        ]
        self.namesrv = self.namesrvs[0]
        self.namesrv_addresses = ";".join(server.address for server in self.namesrvs)
        self.brokers = [
            Broker(
                product, home / f"broker-{chr(ord('a') + n)}", self.namesrv_addresses, new_host()
            )
            for n, product in enumerate(brokers)
        ]

    @property
    def servers(self) -> list[Server]:
        return [*self.brokers, *self.namesrvs]

    def serve_kafka(self) -> str:
        """Opens each broker's Kafka port from its next start, and returns their addresses."""
        for broker in self.brokers:
            broker.config.setdefault("kafkaListenPort", free_port())
        return ",".join(broker.kafka_address for broker in self.brokers)

    def start(self) -> None:
        """Starts whatever is not running, and waits until every broker has registered."""
        self.launch()
        self.await_ready()

    def launch(self) -> None:
        for tier in (self.namesrvs, self.brokers):
            stopped = [server for server in tier if not server.running]
            for server in stopped:
                server.launch()
            for server in stopped:
                server.await_boot()

    def await_ready(self) -> None:
        until("brokers to register", lambda: len(self.route(DEFAULT_TOPIC)) == len(self.brokers))

    def close(self) -> None:
        try:
            for server in self.servers:
                if server.product == RINGMQ and server.running:
                    server.stop()
        finally:
            for server in self.servers:
                server.kill()

    def broker_of(self, queue: Queue) -> Broker:
        return next(broker for broker in self.brokers if broker.name == queue.broker)

    def route(self, topic: str) -> dict[str, dict[str, Any]]:
        """The topic's queue counts and permission, by broker name."""
        response = self.namesrv.call(Request.ROUTE, topic=topic)
        if response.code == Response.NO_TOPIC:
            return {}
        return {data["brokerName"]: data for data in response.json()["queueDatas"]}

    def create_topic(
        self, topic: str, queues: int, brokers: list[Broker] | None = None, attributes: str = ""
    ) -> list[Queue]:
        """Creates `queues` queues on each broker, and waits for their routes."""
        hosts = brokers or self.brokers
        for broker in hosts:
            broker.call(
                Request.CREATE_TOPIC,
                topic=topic,
                defaultTopic=DEFAULT_TOPIC,
                readQueueNums=queues,
                writeQueueNums=queues,
                perm=READ_WRITE,
                topicFilterType="SINGLE_TAG",
                order="false",
                attributes=attributes,
            ).ok()
        until(f"the route of {topic}", lambda: len(self.route(topic)) == len(hosts))
        return [Queue(topic, broker.name, n) for broker in hosts for n in range(queues)]

    def await_queue(self, topic: str, broker: str) -> Queue:
        """The only queue of a topic that a broker creates by itself."""
        until(f"the route of {topic}", lambda: broker in self.route(topic))
        return Queue(topic, broker, 0)

    def lock(self, group: str, holder: str, queue: Queue) -> bool:
        request = lock_request(group, holder, queue)
        granted = self.broker_of(queue).call(Request.LOCK, request).json()["lockOKMQSet"]
        assert granted in ([], request["mqSet"])
        return bool(granted)

    def connections(self, group: str, queue: Queue) -> list[dict[str, Any]]:
        """Those of a consumer group, at the queue's broker."""
        response = self.broker_of(queue).call(Request.CONSUMER_CONNECTIONS, consumerGroup=group)
        return response.json()["connectionSet"] if response.code == Response.OK else []

    def max_offset(self, queue: Queue) -> int:
        response = self.broker_of(queue).call(
            Request.MAX_OFFSET, topic=queue.topic, queueId=queue.id
        )
        return int(response.ok().fields["offset"])

    def await_readable(self, queue: Queue, count: int) -> None:
        """RocketMQ acknowledges a message a moment before it can be pulled."""
        until(f"{count} messages in {queue}", lambda: self.max_offset(queue) == count)

    def stored_offset(self, group: str, queue: Queue) -> int | None:
        response = self.broker_of(queue).call(
            Request.QUERY_OFFSET,
            consumerGroup=group,
            topic=queue.topic,
            queueId=queue.id,
            setZeroIfNotFound="false",
        )
        if response.code == Response.QUERY_NOT_FOUND:
            return None
        return int(response.ok().fields["offset"])
