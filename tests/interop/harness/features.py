"""The table of features against clients in docs/compatibility.md, derived from the tests.

`python -m harness.features` fails if the table is out of date, and with `--write` rewrites it.
"""

import argparse
import contextlib
import difflib
import io
import re
import sys
from collections import defaultdict

import pytest

from harness.driver import GRPC
from harness.process import ROOT
from harness.server import ROCKETMQ

DOCUMENT = ROOT.parent.parent / "docs/compatibility.md"
COLUMNS = {"java4": "Java 4.9.8", "java5": "Java 5.5.0", "go": "Go", GRPC: "gRPC Java"}
_TABLE = re.compile(r"^\| Feature \| Java .*\n(?:\|.*\n)*", re.MULTILINE)


def _column(item: pytest.Item) -> str:
    if item.path.name == "test_grpc.py":
        return GRPC
    name = item.callspec.params.get("client_name") if hasattr(item, "callspec") else None
    if name is None:
        sys.exit(f"{item.nodeid} names a feature but runs no client: remove the marker")
    return str(name).removesuffix("-binary")


class _Collector:
    def __init__(self) -> None:
        self.items: list[pytest.Item] = []

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.items = session.items


def _tests() -> list[pytest.Item]:
    collector = _Collector()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        # This server, because it needs no ringmq binary.
        status = pytest.main(["--collect-only", f"--server={ROCKETMQ}"], [collector])
    if status != pytest.ExitCode.OK:
        sys.exit(output.getvalue())
    return collector.items


def _table(tests: list[pytest.Item]) -> str:
    rows: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for test in tests:
        if test.get_closest_marker("skip"):
            continue
        for feature in test.iter_markers("feature"):
            row = rows[feature.args[0]]
            if test.get_closest_marker("ringmq_only"):
                row.setdefault(_column(test), "yes\N{DAGGER}")
            else:
                row[_column(test)] = "yes"

    def line(*cells: str) -> str:
        return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells) + "\n"

    lines = [line("Feature", *COLUMNS.values()), "|---" * (1 + len(COLUMNS)) + "|\n"]
    for name in sorted(rows, key=str.casefold):
        lines.append(line(name, *(rows[name].get(column, "") for column in COLUMNS)))
    return "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    write = parser.parse_args().write
    table = _table(_tests())
    current = DOCUMENT.read_text(encoding="utf-8")
    wanted, found = _TABLE.subn(lambda _: table, current)
    if found != 1:
        sys.exit(f"{DOCUMENT} needs exactly one table that starts with `| Feature | Java`")
    if write:
        DOCUMENT.write_text(wanted, encoding="utf-8")
    elif wanted != current:
        sys.stdout.writelines(
            difflib.unified_diff(current.splitlines(True), wanted.splitlines(True))
        )
        sys.exit(f"the tests and {DOCUMENT} differ: run `tests/interop/run features`")


if __name__ == "__main__":
    main()
