"""franz-go's own integration tests."""

import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness.process import ROOT
from harness.security import ROOT_USER, secret_of

from .helpers import SHARED

pytestmark = SHARED

# Its other tests need no broker, an old one, an internal topic or OAUTHBEARER.
TESTS = """
    AddRemovePartitions Client_Produce Client_ProduceLargeMessages ConsumeMaxDecompressBatchBytes
    ConsumeTopicRetrieval ConsumeTopicRetrieval_Many DirectPartitionPurge GroupETL GroupSimple
    HookPollStart Issue1034 Issue325 Issue337 Issue434 Issue523 Issue648 Issue769 Issue810 Issue831
    Issue865 IssueFetchLargerThanBrokerMaxReadBytes
    PauseIssue489 PauseIssueOct2023 Ping Pooling SCRAMAuth SCRAMAuthBadCredentials
    ShareGroup ShareGroupAckOnClose ShareGroupETL ShareGroupOffsetsAdmin TxnEtl
    UnknownGroupOffsetFetchPinned
""".split()


def test_franz_go(address_for: Callable[[str], str], scratch: Path) -> None:
    variables = {
        "KGO_SEEDS": address_for("PLAINTEXT"),
        "KGO_TEST_SCRAM_SEEDS": address_for("SASL_PLAINTEXT"),
        "KGO_TEST_SCRAM": f"{ROOT_USER}:{secret_of(ROOT_USER)}",
        "KGO_TEST_RF": "1",
        "KGO_TEST_RECORDS": "2000",
        "KGO_TEST_MAX_TOPIC_PARTS": "7",
    }
    options = ["-test.v", "-test.timeout=5m", "-test.parallel=8"]
    program = ["setpriv", "--pdeathsig", "KILL", str(ROOT / "target/franz-go-tests")]
    log = scratch / "franz-go.log"
    with log.open("wb") as file:
        command = [*program, *options, f"-test.run=^Test({'|'.join(TESTS)})$"]
        done = subprocess.run(command, env=os.environ | variables, stdout=file, stderr=file)
    outcomes = re.findall(r"--- (PASS|FAIL|SKIP): Test(\S+)", log.read_text(errors="replace"))
    # It skips what a broker does not offer, which must not pass for success.
    assert [it for it in outcomes if it[0] != "PASS"] == [], f"see {log}"
    assert {name.split("/")[0] for _, name in outcomes} == set(TESTS), f"see {log}"
    assert done.returncode == 0, f"see {log}"
