"""A real Prometheus scrapes a master and its slave, and runs the rules and the dashboard."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from collections.abc import Iterator
from typing import Any

import pytest

from harness.cluster import Cluster
from harness.process import ROOT, installed, ringmq, spawn, until
from harness.remoting import Request
from harness.server import free_port

SHIPPED = ROOT.parent.parent / "deploy/monitoring"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Prometheus:
    def __init__(self) -> None:
        self.address = f"127.0.0.1:{free_port()}"

    def query(self, expression: str) -> list[dict[str, Any]]:
        url = f"http://{self.address}/api/v1/query?" + urllib.parse.urlencode({"query": expression})
        with DIRECT.open(url) as answer:
            return list(json.load(answer)["data"]["result"])

    def values(self, expression: str) -> list[float]:
        return [float(it["value"][1]) for it in self.query(expression) if it["value"][1] != "NaN"]

    def expect(self, expression: str) -> None:
        until(f"a result of {expression}", lambda: self.values(expression))


@pytest.fixture
def prometheus(watched: Cluster) -> Iterator[Prometheus]:
    program, server = installed("prometheus"), Prometheus()
    master, slave = watched.brokers
    slave.config |= {"brokerName": master.name, "brokerRole": "SLAVE", "brokerId": 1}
    for one in reversed(watched.servers):
        one.launch()
        one.await_boot()
    targets = [broker.config["httpListenAddress"] for broker in watched.brokers]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(SHIPPED / "alerts.yml")],
        "scrape_configs": [{"job_name": "ringmq", "static_configs": [{"targets": targets}]}],
    }
    home = master.home.with_name("prometheus")
    home.mkdir()
    (home / "config.yml").write_text(json.dumps(config))
    options = ["--config.file=config.yml", "--storage.tsdb.path=data"]
    process = spawn([program, *options, f"--web.listen-address={server.address}"], home)
    until("Prometheus", lambda: "ready to receive" in (home / "output.log").read_text())
    yield server
    process.kill()
    process.wait()


def test_the_rules_fire_when_they_should() -> None:
    subprocess.run(
        [installed("promtool"), "test", "rules", SHIPPED / "alerts.test.yml"], check=True
    )


def test_every_panel_and_every_rule_has_data(watched: Cluster, prometheus: Prometheus) -> None:
    master, slave = watched.brokers
    namesrv = f"-n{watched.namesrv_addresses}"
    prometheus.expect("sum(up) == 2")
    ringmq("topic", "create", "Orders", "--queues=1", namesrv)
    ringmq("group", "create", "billing", namesrv)
    where = {"consumerGroup": "billing", "topic": "Orders", "queueId": 0}
    master.call(Request.UPDATE_OFFSET, None, commitOffset=0, **where).ok()
    for topic in ("Orders", "Orders", "%DLQ%billing"):
        ringmq("send", topic, "hello", namesrv)
    ringmq("bench", "--rate=200", "--consumers=1", "--warm-up=0s", "--duration=2s", namesrv)

    prometheus.expect('rocketmq_messages_in_total{topic="Orders"} == 2')
    prometheus.expect('rocketmq_consumer_lag_messages{consumer_group="billing"} == 2')
    prometheus.expect('ALERTS{alertname="RingmqDeadLetters",consumer_group="billing"}')
    for panel in json.loads((SHIPPED / "grafana.json").read_text())["panels"]:
        for target in panel["targets"]:
            expression = target["expr"].replace("$__rate_interval", "5m")
            prometheus.expect(re.sub(r"\$\w+", ".*", expression))
    for name in set(re.findall(r"(?:ringmq|rocketmq)_\w+", (SHIPPED / "alerts.yml").read_text())):
        prometheus.expect(name)

    slave.kill()
    prometheus.expect('ALERTS{alertname="RingmqBrokerDown"}')
    prometheus.expect('ALERTS{alertname="RingmqReplicaBehind"}')


def test_promtool_objects_only_to_rocketmqs_units(watched: Cluster) -> None:
    watched.start()
    with DIRECT.open(f"{watched.brokers[0].url}/metrics") as answer:
        page = answer.read()
    lint = subprocess.run(
        [installed("promtool"), "check", "metrics"], input=page, capture_output=True
    )
    objections = lint.stderr.decode().splitlines()
    assert objections
    assert [
        it for it in objections if not re.match(r"rocketmq_\w+_milliseconds use base", it)
    ] == []
