"""The soak's checker of Kafka's transactions, on made-up histories."""

import pytest

from soak.history import End, Entry, History, Interlude, Mark, Rule, Transaction, check

A, B, ABORTED = Entry(0, 0, "a"), Entry(1, 0, "b"), Entry(0, 2, "aborted")
COPIES = [Entry(0, 4, "a again"), Entry(1, 2, "b again")]
DOUBTFUL = [Entry(0, 6, "c"), Entry(1, 4, "d")]


@pytest.fixture
def history() -> History:
    """A sound one. The commit of `doubtful` got no answer, and did not take effect."""
    sources = {"a again": "a", "b again": "b"}
    transactions = {
        "written": Transaction("writer", End.COMMITTED, ["a", "b"], [A, B]),
        "aborted": Transaction("writer", End.ABORTED, ["aborted"], [ABORTED]),
        "copied": Transaction("copier", End.COMMITTED, list(sources), COPIES, sources),
        "doubtful": Transaction("writer", End.UNKNOWN, ["c", "d"], DOUBTFUL),
        "idle": Transaction("copier", End.ABORTED),
    }
    held = [A, B, *COPIES]
    marks = [Mark(0, "", True), Mark(1, "copied"), Mark(5, "idle"), Mark(1, "copied", True)]
    return History(
        attempted={body for it in transactions.values() for body in it.bodies},
        acknowledged=list(held),
        consumed=list(held),
        served={"one": [A]},
        final={"one": list(held)},
        transactions=transactions,
        polled={"consumer": list(held)},
        marks={("copier", 0): marks},
        epilogue={"c", "d"},
        interludes=[Interlude(4, 4)],
        failovers=1,
    )


def broken(history: History) -> set[Rule]:
    return {violation.rule for violation in check(history)}


def store(history: History, *entries: Entry) -> None:
    history.attempted.update(entry.body for entry in entries)
    history.final["one"] += entries
    history.polled["consumer"] += entries


def test_a_commit_without_an_answer_may_go_either_way(history: History) -> None:
    assert check(history) == []
    store(history, *DOUBTFUL)
    assert check(history) == []


def test_an_aborted_record_that_is_read(history: History) -> None:
    history.served["one"].append(ABORTED)
    assert broken(history) == {Rule.ABORTED_READ, Rule.VANISHED}


def test_an_aborted_record_that_only_a_copier_reads(history: History) -> None:
    history.transactions["idle"].sources = {"aborted again": "aborted"}
    assert broken(history) == {Rule.ABORTED_READ}


def test_an_aborted_offset_that_is_read(history: History) -> None:
    history.marks["copier", 0].append(Mark(5, "idle", True))
    assert broken(history) == {Rule.ABORTED_READ}


def test_a_lost_write(history: History) -> None:
    history.transactions["doubtful"].end = End.COMMITTED
    assert broken(history) == {Rule.LOST_WRITE}


@pytest.mark.parametrize("end", [End.COMMITTED, End.UNKNOWN])
def test_a_torn_transaction(history: History, end: End) -> None:
    history.transactions["doubtful"].end = end
    store(history, DOUBTFUL[0])
    assert broken(history) == {Rule.TORN}


def test_offsets_without_their_records(history: History) -> None:
    history.marks["copier", 0] += [Mark(5, "doubtful"), Mark(5, "doubtful", True)]
    assert broken(history) == {Rule.TORN}


def test_records_without_their_offsets(history: History) -> None:
    history.marks["copier", 0] += [Mark(5, "doubtful"), Mark(1, "copied", True)]
    assert check(history) == []
    store(history, *DOUBTFUL)
    assert broken(history) == {Rule.GROUP_REWOUND}


def test_a_record_that_is_stored_twice(history: History) -> None:
    store(history, Entry(0, 6, "a"))
    assert broken(history) == {Rule.DUPLICATE}


def test_a_record_that_is_copied_twice(history: History) -> None:
    history.transactions["more"] = Transaction("copier", End.UNKNOWN, ["a!"], [], {"a!": "a"})
    assert check(history) == []
    store(history, Entry(0, 6, "a!"))
    assert broken(history) == {Rule.DUPLICATE}


def test_a_record_that_is_never_copied(history: History) -> None:
    store(history, *DOUBTFUL)
    history.epilogue.clear()
    assert broken(history) == {Rule.SKIPPED}


def test_a_consumer_that_skips(history: History) -> None:
    history.polled["consumer"].pop()
    assert broken(history) == {Rule.SKIPPED}


def test_a_replica_that_skips(history: History) -> None:
    history.served["one"] = [COPIES[0]]
    assert broken(history) == {Rule.SKIPPED}


def test_a_consumer_that_goes_back(history: History) -> None:
    history.polled["consumer"].append(A)
    assert broken(history) == {Rule.CONSUMER_REWOUND}


def test_a_group_that_goes_back(history: History) -> None:
    history.marks["copier", 0].append(Mark(0, "", True))
    assert broken(history) == {Rule.GROUP_REWOUND}


def test_a_run_whose_aborts_stored_nothing_proves_nothing(history: History) -> None:
    history.transactions["aborted"].stored = []
    assert broken(history) == {Rule.VACUOUS}


def test_a_run_that_read_no_offset_back_proves_nothing(history: History) -> None:
    history.marks["copier", 0].pop()
    assert broken(history) == {Rule.VACUOUS}
