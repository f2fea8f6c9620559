"""The soak's checker and plan, on made-up histories."""

from collections.abc import Callable

import pytest

from soak.history import Commit, Entry, History, Interlude, Rule, Step, check
from soak.plan import Action, Role, plan

A, B, C = Entry(0, 0, "a"), Entry(0, 1, "b"), Entry(1, 0, "c")
UNANSWERED = Entry(1, 1, "unanswered")


@pytest.fixture
def history() -> History:
    """A sound one. Of two sends that got no answer, one was stored."""
    return History(
        attempted={"a", "b", "c", "unanswered", "dropped"},
        acknowledged=[A, B, C],
        consumed=[C, A, B],
        served={"one": [A, C], "two": []},
        final={"one": [A, B, C, UNANSWERED], "two": [C, UNANSWERED, A, B]},
        interludes=[Interlude(3, 3)],
        failovers=1,
    )


def broken(history: History) -> set[Rule]:
    return {violation.rule for violation in check(history)}


def test_a_sound_history(history: History) -> None:
    assert check(history) == []


def test_redelivery_and_a_retried_send_are_allowed(history: History) -> None:
    history.consumed += [A, A]
    for entries in history.final.values():
        entries.append(Entry(0, 2, "b"))
    assert check(history) == []


def test_an_idempotent_producer_is_held_to_once_and_in_order(history: History) -> None:
    history.idempotent = [["a", "dropped", "b"], ["c", "unanswered"]]
    assert check(history) == []
    for entries in history.final.values():
        entries.append(Entry(0, 2, "a"))
    assert broken(history) == {Rule.DOUBLED}
    for entries in history.final.values():
        entries[-1] = Entry(0, 2, "dropped")
    assert broken(history) == {Rule.REORDERED}


@pytest.mark.parametrize(
    ("steps", "rules"),
    [
        ("=- +1 =1 +2 =2", set()),
        ("+1 ?2 =1 =2 ?3 +4 =3", set()),
        ("+1 =1 +2 =1", {Rule.COMMIT_LOST}),
        ("+1 =1 =-", {Rule.COMMIT_LOST}),
        ("+1 ?2 =2 =1", {Rule.COMMIT_LOST}),
        ("?1 =1 +2 =1", {Rule.COMMIT_LOST}),
        ("+1 =9", {Rule.COMMIT_LOST}),
        ("=- +1", {Rule.VACUOUS}),
    ],
)
def test_commits_are_read_back(history: History, steps: str, rules: set[Rule]) -> None:
    signs = {"+": Step.ACKNOWLEDGED, "?": Step.UNANSWERED, "=": Step.READ}
    history.commits[0] = [Commit(signs[it[0]], it[1:].strip("-") or None) for it in steps.split()]
    assert broken(history) == rules


def test_an_acknowledged_message_is_lost(history: History) -> None:
    history.acknowledged.append(Entry(0, 2, "dropped"))
    assert broken(history) == {Rule.LOST, Rule.UNCONSUMED}


def test_one_replica_lacks_an_acknowledged_message(history: History) -> None:
    history.final["two"].remove(B)
    assert broken(history) == {Rule.LOST, Rule.VANISHED, Rule.DIVERGED}
    assert (Rule.LOST, "two lacks 'b' at offset 1 of queue 0") in check(history)


def test_a_message_is_stored_elsewhere_than_its_answer_said(history: History) -> None:
    history.acknowledged.append(Entry(1, 2, "unanswered"))
    history.consumed.append(UNANSWERED)
    assert broken(history) == {Rule.LOST, Rule.UNCONSUMED}


def test_the_consumer_skips_a_message(history: History) -> None:
    history.consumed.remove(A)
    assert broken(history) == {Rule.UNCONSUMED}


def test_two_answers_give_one_offset(history: History) -> None:
    history.acknowledged.append(Entry(0, 1, "dropped"))
    assert broken(history) == {Rule.AMBIGUOUS, Rule.LOST, Rule.UNCONSUMED}


def test_replicas_disagree_on_a_message_that_nobody_saw(history: History) -> None:
    history.final["one"][-1] = Entry(1, 1, "dropped")
    assert broken(history) == {Rule.AMBIGUOUS}


READERS = pytest.mark.parametrize(
    "reading", [lambda h: h.consumed, lambda h: h.served["two"]], ids=["consumer", "reader"]
)


@READERS
def test_what_was_read_is_cut(history: History, reading: Callable[[History], list[Entry]]) -> None:
    reading(history).append(Entry(1, 2, "dropped"))
    assert broken(history) == {Rule.VANISHED}


@READERS
def test_what_was_read_is_replaced(
    history: History, reading: Callable[[History], list[Entry]]
) -> None:
    reading(history).append(Entry(1, 1, "dropped"))
    assert broken(history) == {Rule.VANISHED, Rule.AMBIGUOUS}


def test_a_message_that_nobody_sent(history: History) -> None:
    history.attempted.remove("unanswered")
    assert broken(history) == {Rule.INVENTED}


@pytest.mark.parametrize("extra", [Entry(1, 3, "dropped"), UNANSWERED], ids=["skips", "repeats"])
def test_a_queue_out_of_sequence(history: History, extra: Entry) -> None:
    for entries in history.final.values():
        entries.append(extra)
    assert broken(history) == {Rule.GAP}


def test_a_replica_keeps_a_tail_of_its_own(history: History) -> None:
    history.final["two"].append(Entry(0, 2, "dropped"))
    assert broken(history) == {Rule.DIVERGED}


def test_a_group_that_does_not_recover_is_still_judged(history: History) -> None:
    history.breakdown, history.final = "no master", {}
    history.consumed.remove(A)
    assert broken(history) == {Rule.BREAKDOWN}
    history.acknowledged.append(Entry(0, 1, "dropped"))
    assert broken(history) == {Rule.BREAKDOWN, Rule.AMBIGUOUS}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("failovers", 0),
        ("final", {}),
        ("interludes", []),
        ("interludes", [Interlude(3, 3), Interlude(0, 3)]),
        ("interludes", [Interlude(3, 0)]),
    ],
)
def test_a_vacuous_run(history: History, name: str, value: object) -> None:
    setattr(history, name, value)
    assert broken(history) == {Rule.VACUOUS}


def test_a_seed_decides_the_plan() -> None:
    assert plan(7, 200) == plan(7, 200) != plan(8, 200)


@pytest.mark.parametrize("count", [1, 4, 200])
def test_a_plan_has_as_many_faults_as_asked(count: int) -> None:
    for seed in range(20):
        assert sum(len(each.faults) for each in plan(seed, count)) == count


def test_a_long_plan_has_every_fault_and_overlaps() -> None:
    rounds = plan(7, 200)
    assert {each.faults[0].action for each in rounds if each.awaits_failover} == set(Action)
    assert {fault.role for each in rounds for fault in each.faults} == set(Role)
    assert {len(each.faults) for each in rounds} == {1, 2, 3}
