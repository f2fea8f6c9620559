"""Measures for how long stock Java producers cannot send after their master is killed.

A producer learns of the new master at its next poll of the routes. So several are started, evenly
spread over the polling interval, and all live through one crash. It runs on loopback.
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
from harness.driver import JAVA, Driver
from harness.model import Message, Options
from harness.replicas import Controlled

_PRODUCERS = 10
_DEFAULT_TIMEOUT = 3000
_INTERVALS = (30_000, 1000)
"""The clients' default, and a short one."""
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="run gap", description=__doc__)
    parser.add_argument("--client", choices=JAVA, default="java5")
    name = parser.parse_args().client
    with (
        tempfile.TemporaryDirectory(prefix="ringmq-gap-") as home,
        closing(Controlled(Path(home))) as cluster,
        closing(Driver(name, Path(home) / name)) as driver,
    ):
        cluster.start()
        cluster.create_topic(_TOPIC, 4)
        for interval in _INTERVALS:
            cluster.start()
            with closing(Client(driver, cluster)) as client:
                gaps = _measure(client, cluster, interval)
            print(
                f"{name}, pollNameServerInterval={interval}: {len(gaps)} producers, shortest"
                f" {min(gaps):.1f} s, median {statistics.median(gaps):.1f} s,"
                f" longest {max(gaps):.1f} s"
            )


if __name__ == "__main__":
    main()
