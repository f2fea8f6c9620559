"""Short soaks of Kafka's transactions, and brokers with the flaws that the checker looks for."""

import os
from pathlib import Path

import pytest

from harness import disk, network
from harness.server import RINGMQ
from soak.flaws import FLAWS, flawed
from soak.history import Rule, check
from soak.plan import plan
from soak.runs import Outcome, crashes, random_faults
from soak.summary import summary
from soak.transactions import TransactionWorkload

SEED = 1


@pytest.fixture
def home(scratch: Path, product: str, topic: str) -> Path:
    if product != RINGMQ:
        pytest.skip("the soak drives ringmq's own controller and commands")
    return scratch / topic


def require(obstacle: str | None) -> None:
    if obstacle:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(obstacle)


def assert_sound(outcome: Outcome) -> None:
    if violations := check(outcome.history):
        pytest.fail(summary(outcome, violations))


def test_a_failover_leaves_transactions_whole(home: Path) -> None:
    require(network.obstacle())
    assert_sound(random_faults(home, plan(SEED, 1), TransactionWorkload))


def test_power_cuts_leave_transactions_whole_without_sync_flush(home: Path) -> None:
    require(disk.obstacle())
    assert_sound(crashes(home, SEED, 2, TransactionWorkload, power=True, synced=False))


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_checker_catches_a_flawed_broker(home: Path, flaw: str) -> None:
    outcome = crashes(home, SEED, 0, flawed(flaw), power=False)
    violations = check(outcome.history)
    broken = {violation.rule for violation in violations}
    assert FLAWS[flaw].rule in broken and Rule.BREAKDOWN not in broken, summary(outcome, violations)
