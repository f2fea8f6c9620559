"""RocketMQ's own tools: `mqadmin`, and the library under the dashboard and the exporter."""

import shlex
from typing import Any

from harness.cluster import Cluster
from harness.driver import Driver


class Tools:
    def __init__(self, driver: Driver, cluster: Cluster) -> None:
        self.is_5 = driver.name.startswith("java5")
        self._driver = driver
        self._namesrv = cluster.namesrv_addresses

    def call(self, method: str, *arguments: Any) -> Any:
        """Of DefaultMQAdminExt, through the VIP port."""
        return self._driver.call(method, namesrv=self._namesrv, arguments=arguments)

    def attempt(self, command: str) -> tuple[str, str]:
        """Its standard output and standard error. Its exit status is always 0."""
        out, err = self.call("mqadmin", *shlex.split(command))
        return out, err

    def mqadmin(self, command: str) -> str:
        out, err = self.attempt(command)
        assert "Exception" not in err and "Exception:" not in out, f"{command}\n{out}\n{err}"
        return out

    def rows(self, command: str, first: str) -> list[list[str]]:
        """The words of each line of its output that starts with `first`."""
        rows = (line.split() for line in self.mqadmin(command).splitlines())
        return [row for row in rows if row[:1] == [first]]
