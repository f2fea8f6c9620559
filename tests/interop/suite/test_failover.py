"""Short soaks, and proof that their checker can fail. All need root."""

import os
from pathlib import Path

import pytest

from harness import disk, network
from harness.server import RINGMQ
from soak.history import Rule, check
from soak.kafka import KafkaWorkload
from soak.plan import plan
from soak.runs import Outcome, crashes, random_faults, too_early
from soak.summary import summary

SEED = 1
FAULTS = 8


@pytest.fixture
def home(scratch: Path, product: str, topic: str) -> Path:
    if product != RINGMQ:
        pytest.skip("the soak drives ringmq's own controller and commands")
    if reason := network.obstacle() or disk.obstacle():
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return scratch / topic


def assert_sound(outcome: Outcome, faults: int, replicas: int) -> None:
    if violations := check(outcome.history):
        pytest.fail(summary(outcome, violations))
    assert (outcome.faults, len(outcome.history.final)) == (faults, replicas)


def test_a_few_faults_lose_nothing(home: Path) -> None:
    assert_sound(random_faults(home, plan(SEED, FAULTS)), FAULTS, 3)


def test_a_few_faults_lose_nothing_of_kafkas_clients(home: Path) -> None:
    assert_sound(random_faults(home, plan(SEED, 3), KafkaWorkload), 3, 3)


def test_power_cuts_lose_nothing_of_kafkas_clients(home: Path) -> None:
    assert_sound(crashes(home, SEED, 2, KafkaWorkload, power=True), 2, 1)


def test_the_checker_catches_a_master_that_acknowledges_too_early(home: Path) -> None:
    outcome = too_early(home)
    violations = check(outcome.history)
    broken = {violation.rule for violation in violations}
    # Whether the consumer misses any depends on where it was. All else must hold even here.
    expected = {Rule.LOST, Rule.VANISHED, Rule.AMBIGUOUS}
    assert broken - {Rule.UNCONSUMED} == expected, summary(outcome, violations)


def test_the_checker_catches_a_broker_that_never_syncs(home: Path) -> None:
    outcome = crashes(home, SEED, 2, KafkaWorkload, power=True, synced=False)
    violations = check(outcome.history)
    broken = {violation.rule for violation in violations}
    assert broken >= {Rule.LOST, Rule.COMMIT_LOST}, summary(outcome, violations)
