"""The console, in Chromium. With --keep, each test leaves screenshots beside its brokers."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing

import pytest
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

from harness.client import Client
from harness.cluster import Cluster
from harness.driver import Driver
from harness.kafka.client import KafkaClient
from harness.kafka.model import Position, Record
from harness.model import Options, failing, numbered
from harness.process import PATIENCE, installed, ringmq, until
from harness.remoting import Request
from harness.security import ROOT_USER, require_users, secret_of, write_credentials

pytestmark = pytest.mark.xdist_group("console")

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"


class Console:
    def __init__(self, page: Page, cluster: Cluster) -> None:
        self.page = page
        self.main = page.locator("main")
        self._broker = cluster.brokers[0]

    def open(self, route: str) -> None:
        self.page.goto(f"{self._broker.url}/#/{route}")

    def click(self, name: str) -> None:
        """The last of that name, which is a dialog's if there is one."""
        self.main.get_by_role("button", name=name, exact=True).last.click()

    def shows(self, *texts: str) -> None:
        for text in texts:
            expect(self.main).to_contain_text(text)

    def row(self, text: str) -> Locator:
        return self.main.get_by_role("row").filter(has_text=text).first

    def photograph(self, name: str) -> None:
        assert self.page.locator("main img, main script").count() == 0
        self.page.screenshot(path=self._broker.home.with_name(f"{name}.png"), full_page=True)


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        # No name resolves, so neither the page nor the browser can reach another host.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=installed("chromium"), args=[offline])


@pytest.fixture
def console(watched: Cluster, browser: Browser) -> Iterator[Console]:
    """A script's error, a breach of the page's policy or a request elsewhere fails the test."""
    watched.serve_kafka()
    watched.start()
    faults: list[str] = []
    requests: list[str] = []
    with browser.new_page(viewport={"width": 1360, "height": 800}) as page:
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: faults.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        yield Console(page, watched)
    assert [it for it in faults if not it.startswith("Failed to load resource")] == []
    assert [it for it in requests if not it.startswith(watched.brokers[0].url)] == []


@pytest.fixture
def java(watched: Cluster, quick_drivers: Callable[[str], Driver]) -> Iterator[Client]:
    with closing(Client(quick_drivers("java5"), watched)) as client:
        yield client


def test_from_an_empty_cluster_to_a_first_message(console: Console, watched: Cluster) -> None:
    for route, text in [
        ("", "No topics yet"),
        ("groups", "No groups yet"),
        ("dead-letters", "No dead letters"),
        ("doctor", "Nothing is wrong"),
        ("nowhere", "There is no such page"),
        ("topics", "No topics yet"),
    ]:
        console.open(route)
        console.shows(text)
    console.click("New topic")
    console.main.get_by_label("Name").fill("Orders")
    console.click("Preview")
    console.shows("Create Orders on broker-b")
    assert watched.route("Orders") == {}
    console.click("Create")
    console.shows("No group reads this topic")

    console.main.get_by_role("link", name="Send").click()
    for label in ("Tag", "Keys", "Body"):
        console.main.get_by_label(label).fill(HOSTILE)
    console.click("Send")
    console.main.get_by_role("link", name="Follow it").click()
    expect(console.main.locator("pre")).to_have_text(HOSTILE)
    console.photograph("message")

    console.open("messages?topic=Orders")
    for label, text in [("From", "-5m"), ("Key", "src=x")]:
        console.main.get_by_label(label, exact=True).fill(text)
        console.click("Find")
        expect(console.row("broker-")).to_contain_text(HOSTILE)
    console.photograph("search")
    console.open("topics/Ordres")
    console.shows("did you mean Orders?")
    console.open("doctor?topic=Ordres")
    console.shows("has no route")
    console.photograph("doctor")

    console.open("")
    expect(console.row("Orders")).to_contain_text("1")
    watched.brokers[0].stop()
    console.shows("does not answer", "What is shown is", "Orders")
    console.photograph("unreachable")


def test_a_group_its_dead_letters_and_a_rewind(
    console: Console, watched: Cluster, java: Client
) -> None:
    [queue] = watched.create_topic("Orders", 1, watched.brokers[1:])
    java.producer().send(queue, [*numbered(3), failing(HOSTILE)])
    options = Options(flaky=True, max_retries=1, instance=HOSTILE)
    consumer = java.push_consumer("Orders", "billing", options)
    console.open("groups")
    expect(console.row("billing")).to_contain_text("online")
    console.main.get_by_role("link", name="billing").click()
    console.shows(HOSTILE)
    console.main.get_by_role("link", name="Dead letters").click()
    expect(console.row("waiting")).to_contain_text(HOSTILE)
    console.photograph("letters")

    console.row("waiting").get_by_role("link").first.click()
    console.shows("Sent from", "retry 1 fell due", "given up after 2 attempts")
    console.photograph("timeline")
    until("its offset", lambda: watched.stored_offset("billing", queue) == 4)
    consumer.close()
    console.open("dead-letters/billing")
    console.click("Resend all…")
    console.click("Resend")
    console.shows("0 waiting letters, 1 resent")

    console.open("groups/billing")
    console.click("Rewind…")
    console.main.get_by_label("To", exact=True).fill("-15m")
    console.click("Preview")
    console.shows("4 messages again")
    console.photograph("rewind")
    assert watched.stored_offset("billing", queue) == 4
    console.click("Rewind")
    console.click("Undo rewind…")
    assert watched.stored_offset("billing", queue) == 0
    console.click("Undo")
    until("the undo", lambda: watched.stored_offset("billing", queue) == 4)
    console.photograph("group")


def test_a_kafka_group_and_its_rewind(
    console: Console, watched: Cluster, quick_drivers: Callable[[str], Driver]
) -> None:
    with closing(KafkaClient(quick_drivers("kafka4"), watched.serve_kafka(), {}, None)) as kafka:
        kafka.admin().create_topic("app.orders")
        kafka.producer().send("app.orders", [Record(HOSTILE, key="k"), Record("b"), Record("c")])
        consumer = kafka.consumer("app.billing", {"client.id": HOSTILE}).subscribe("app.orders")
        consumer.take(3)
        consumer.commit(Position("app.orders", 0, 2))
        console.open("groups")
        expect(console.row("app.billing")).to_contain_text("online (Kafka)")
        console.main.get_by_role("link", name="app.billing").click()
        console.shows(HOSTILE, "app.orders", "Kafka's fetches name no group")
        console.photograph("kafka-group")
        consumer.close()

        console.click("Rewind…")
        console.main.get_by_label("To", exact=True).fill("-15m")
        console.click("Preview")
        console.shows("2 messages again")
        console.click("Rewind")
        rewound = [Position("app.orders", 0, 0)]
        until("the rewind", lambda: kafka.admin().group_offsets("app.billing") == rewound)


def test_what_a_dialog_shows_is_what_it_does(
    console: Console, watched: Cluster, java: Client
) -> None:
    [queue] = watched.create_topic("Orders", 1, watched.brokers[1:])
    producer = java.producer()
    producer.send(queue, [failing("first")])
    consumer = java.push_consumer("Orders", "billing", Options(flaky=True, max_retries=0))
    console.open("dead-letters/billing")
    console.click("Resend all…")
    console.shows("Would resend 1 dead letter")
    producer.send(queue, [failing("second"), failing("third")])
    until("its offset", lambda: watched.stored_offset("billing", queue) == 3)
    consumer.close()
    console.click("Resend")
    console.shows("2 waiting letters, 1 resent")

    producer.send(queue, numbered(2))
    console.open("groups/billing")
    console.click("Rewind…")
    console.main.get_by_label("To", exact=True).fill("latest")
    console.click("Preview")
    console.shows("2 skipped")
    producer.send(queue, numbered(4))
    console.click("Rewind")
    console.shows("Undo rewind")
    assert watched.stored_offset("billing", queue) == 5

    console.open("topics/Orders")
    console.click("Delete…")
    console.shows("with 9 messages")
    producer.send(queue, numbered(1))
    console.click("Delete")
    console.shows("Nothing was done", "would be 10, not 9")
    console.photograph("changed")
    console.click("Preview")
    console.shows("with 10 messages")
    console.click("Delete")
    until("it is deleted", lambda: watched.route("Orders") == {})


def test_a_retention_is_changed_and_messages_are_purged(console: Console, watched: Cluster) -> None:
    namesrv = f"-n{watched.namesrv_addresses}"
    ringmq("topic", "create", "Orders", "--queues=1", "--broker=broker-a", namesrv)
    ringmq("group", "create", "billing", namesrv)
    for topic in ("Orders", "Orders", "%DLQ%billing"):
        ringmq("send", topic, "hello", namesrv)
    console.open("topics/Orders")
    console.shows("(the storage class's time)", "0 B remote")
    console.click("Retention…")
    console.main.get_by_label("Keep for").fill(HOSTILE)
    console.click("Preview")
    console.shows("is not a retention")
    console.main.get_by_label("Keep for").fill("12h")
    console.main.get_by_label("Size of each queue").fill("1GiB")
    console.main.get_by_label("Keep until every group").select_option("Yes")
    console.click("Preview")
    console.shows("deletes about 0 of its 2 messages")
    console.photograph("retention")
    console.click("Change")
    console.shows("It keeps messages for 12h, up to 1.0 GiB in each queue, and always until")
    console.photograph("topic")

    console.click("Purge…")
    console.shows("Delete 2 messages of Orders")
    console.click("Purge")
    console.shows("Messages held0")
    console.open("dead-letters/billing")
    console.shows("1 waiting letter")
    console.click("Purge…")
    console.shows("Delete 1 dead letter of billing")
    console.click("Purge")
    console.shows("No dead letters")


def test_live_charts_and_ten_thousand_topics(console: Console, watched: Cluster) -> None:
    topics = [
        {"topicName": f"topic-{n:05}", "readQueueNums": 1, "writeQueueNums": 1, "perm": 6}
        for n in range(10_000)
    ]
    # On a busy machine, all of them take longer than one request may.
    for first in range(0, len(topics), 500):
        some = topics[first : first + 500]
        watched.brokers[1].call(Request.CREATE_TOPICS, {"topicConfigList": some}).ok()
    console.open("topics")
    console.shows("1\N{EN DASH}100 of 10,000")
    expect(console.main.get_by_role("row")).to_have_count(101)
    console.click("Next")
    console.shows("topic-00199")
    console.main.get_by_label("Search topics").fill("09999")
    expect(console.main.get_by_role("row")).to_have_count(2)

    console.open("")
    console.shows("in 0")
    ringmq("bench", "--rate=500", "--warm-up=0s", "--duration=3s", f"-n{watched.namesrv_addresses}")
    # The axis grows from its least height.
    expect(console.main.get_by_role("img", name="Messages a second")).to_contain_text(
        re.compile("600|1K")
    )
    console.photograph("cluster")


def test_a_tenants_user_signs_in_and_sees_its_quotas(console: Console, watched: Cluster) -> None:
    for broker in watched.brokers:
        broker.stop()
        require_users(broker)
    watched.start()
    file = write_credentials(watched.namesrv.home / "tools.yml", ROOT_USER)
    secret = file.with_name("secret")
    secret.write_text("pässwörd: 大")
    for words in (
        "tenant create shop topics=4 bytes_in=1MiB",
        "tenant create other",
        f"user create ann --tenant shop --admin --secret-file {secret}",
        "topic create shop%Orders",
        "topic create other%Payroll",
    ):
        ringmq(*words.split(), f"--credentials={file}", f"-n{watched.namesrv_addresses}")

    def sign_in(user: str, secret: str) -> None:
        console.main.get_by_label("Access key").fill(user)
        console.main.get_by_label("Secret key").fill(secret)
        console.click("Sign in")

    console.open("")
    sign_in("ann", "a guess")
    console.shows("secret key is wrong")
    console.photograph("login")
    sign_in("ann", secret.read_text())
    console.shows("shop%Orders")
    expect(console.main).not_to_contain_text("Payroll")
    console.open("quotas")
    expect(console.row("Topics")).to_contain_text("25%")
    expect(console.main).not_to_contain_text("other")
    console.photograph("quotas")

    console.page.get_by_role("button", name="Sign out ann").click()
    sign_in(ROOT_USER, secret_of(ROOT_USER))
    console.shows("other", "shop")
