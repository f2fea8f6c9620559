"""Measures for how long stock Java producers cannot send after their master is killed.

A producer learns of the new master at its next poll of the routes. So several are started, evenly
spread over the polling interval, and all live through one crash. It runs on loopback.

Kafka's producer asks for the new leader as soon as a send fails. So one with the default settings
lives through several crashes.
"""

import argparse
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from harness.client import Client, Producer
from harness.driver import JAVA, KAFKA_JAVA, Driver
from harness.kafka.client import KafkaClient
from harness.kafka.model import Record
from harness.model import Message, Options
from harness.replicas import Controlled

_PRODUCERS = 10
_DEFAULT_TIMEOUT = 3000
_INTERVALS = (30_000, 1000)
"""The clients' default, and a short one."""
_CRASHES = 5
_PAUSE = 0.05
_TOPIC = "gap"


def _gap(producer: Producer, crashed: threading.Event, closed: threading.Event) -> float:
    """Seconds from the last send that succeeded to the first that does after a failure."""
    succeeded, failing = time.monotonic(), False
    while not closed.wait(_PAUSE):
        _, error = producer.try_send(_TOPIC, [Message("tick")])
        if error:
            failing = crashed.is_set()
        elif failing:
            break
        else:
            succeeded = time.monotonic()
    return time.monotonic() - succeeded


def _measure(client: Client, cluster: Controlled, interval: int) -> list[float]:
    crashed, closed = threading.Event(), threading.Event()
    options = Options(route_interval=interval, timeout=_DEFAULT_TIMEOUT)
    with ThreadPoolExecutor(_PRODUCERS) as threads:
        try:
            gaps = []
            for _ in range(_PRODUCERS):
                gaps.append(threads.submit(_gap, client.producer(options), crashed, closed))
                time.sleep(interval / 1000 / _PRODUCERS)
            time.sleep(1)
            crashed.set()
            cluster.master.kill()
            return [gap.result(timeout=120) for gap in gaps]
        finally:
            closed.set()


def _spread(gaps: list[float]) -> str:
    median = statistics.median(gaps)
    return f"shortest {min(gaps):.1f} s, median {median:.1f} s, longest {max(gaps):.1f} s"


def _rocketmq(driver: Driver, cluster: Controlled) -> None:
    cluster.start()
    cluster.create_topic(_TOPIC, 4)
    for interval in _INTERVALS:
        cluster.start()
        with closing(Client(driver, cluster)) as client:
            gaps = _measure(client, cluster, interval)
        setting = f"pollNameServerInterval={interval}"
        print(f"{driver.name}, {setting}: {len(gaps)} producers, {_spread(gaps)}")


def _kafka(driver: Driver, cluster: Controlled) -> None:
    """Times from just before the kill until the next send is acknowledged."""
    client = KafkaClient(driver, cluster.serve_kafka())
    cluster.start()
    cluster.create_topic(_TOPIC, 4)
    producer, gaps = client.producer(), []
    for _ in range(_CRASHES):
        cluster.start()
        for _ in range(40):
            producer.send(_TOPIC, [Record("tick")])
            time.sleep(_PAUSE)
        master, crashed = cluster.master, time.monotonic()
        master.kill()
        producer.send(_TOPIC, [Record("tick")])
        gaps.append(time.monotonic() - crashed)
    print(f"{driver.name}: {len(gaps)} crashes, {_spread(gaps)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="run gap", description=__doc__)
    parser.add_argument("--client", choices=(*JAVA, *KAFKA_JAVA), default="java5")
    name = parser.parse_args().client
    with (
        tempfile.TemporaryDirectory(prefix="ringmq-gap-") as home,
        closing(Controlled(Path(home))) as cluster,
        closing(Driver(name, Path(home) / name)) as driver,
    ):
        (_kafka if name in KAFKA_JAVA else _rocketmq)(driver, cluster)


if __name__ == "__main__":
    main()
