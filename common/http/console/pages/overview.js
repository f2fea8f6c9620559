import { call } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { count, latency, NONE, percent, rate, short, size, span, whole } from "../format.js";
import {
  badge,
  card,
  empty,
  groupLink,
  groupState,
  heading,
  LAG_COLUMNS,
  live,
  notice,
  prose,
  table,
  tile,
  topicLink,
  warnings,
} from "../parts.js";

/** @import { Schemas } from "../api.js" */
/** @import { Column } from "../parts.js" */
/** @typedef {Schemas["BrokerOverview"]} Broker */

const [LEAST_SECONDS, MOST_SECONDS] = [60, 300];
const MAY_WRITE = 2;

export function overviewPage() {
  /** @returns {Promise<[Schemas["Overview"], Schemas["Replicas"]]>} */
  const load = () =>
    Promise.all([call("GET", "cluster", { history: MOST_SECONDS, rows: 6 }), call("GET", "cluster/replicas")]);
  return [heading("Cluster"), live(load, ([overview, replicas]) => render(overview, replicas), 2).element];
}

/**
 * @param {Schemas["Overview"]} overview
 * @param {Schemas["Replicas"]} replicas
 */
function render(overview, replicas) {
  const { brokers, received, delivered, lag } = overview;
  if (brokers.length === 0)
    return [
      h("div", "card", empty("No broker is registered", "Start one with these name servers in its `namesrvAddr`.")),
    ];
  const members = replicas.groups.flatMap((group) =>
    group.replicas.map((replica) => ({ ...replica, name: group.broker_name })),
  );
  const absent = members.filter((member) => brokers.every((broker) => broker.address !== member.address));
  const tiles = [
    tile("Messages in", `${rate(received.messages)}/s`, `${size(received.bytes)}/s`),
    tile("Messages out", `${rate(delivered.messages)}/s`, `${size(delivered.bytes)}/s`),
    tile("Consumer lag", whole(lag.messages), lag.messages ? `the oldest is ${span(lag.millis)} old` : "all caught up"),
    tile("Dead letters", whole(overview.dead_letters), "waiting to be resent"),
    tile("Topics", whole(overview.topics), count(overview.groups, "consumer group")),
  ];
  return [
    warnings(overview.warnings),
    absent.map((it) =>
      notice(
        "warn",
        prose(`${it.name} at ${it.address} is not in the routes: ${it.problem ?? it.state.replace("_", " ")}`),
      ),
    ),
    h("div", "tiles", tiles),
    h("div", "columns", charts(brokers)),
    card("Brokers", table(brokerColumns(members), brokers)),
    h("div", "columns", busiest(overview.busiest_topics), slowest(overview.slowest_groups)),
  ];
}

/** @param {Broker[]} brokers */
function charts(brokers) {
  const histories = brokers.map((broker) => broker.vitals?.history ?? []).filter((history) => history.length > 0);
  // Each broker's last sample counts as of now, whatever its clock says.
  const last = Math.floor(Date.now() / 1000);
  const seconds = Math.max(LEAST_SECONDS, ...histories.map((history) => history.length));
  /** @type {(name: string, figure: (sample: Schemas["Sample"]) => number | null | undefined, join: (a: number, b: number) => number) => import("../chart.js").Series} */
  const series = (name, figure, join) => {
    /** @type {Map<number, number>} */
    const values = new Map();
    for (const history of histories) {
      for (const sample of history) {
        const [second, value] = [
          last - Math.round((history[history.length - 1].unix_millis - sample.unix_millis) / 1000),
          figure(sample),
        ];
        if (typeof value === "number" && second >= last - seconds)
          values.set(second, join(values.get(second) ?? 0, value));
      }
    }
    return { name, points: [...values].sort(([a], [b]) => a - b) };
  };
  /** @type {(a: number, b: number) => number} */
  const sum = (a, b) => a + b;
  /** @type {[number, number]} */
  const range = [last - seconds, last];
  return [
    chart(
      "Messages a second",
      [series("in", (it) => it.received.messages, sum), series("out", (it) => it.delivered.messages, sum)],
      range,
      short,
      2,
    ),
    chart("Send latency", [series("p99", (it) => it.send_p99_micros, Math.max)], range, latency, 1000),
    chart("Busiest core", [series("CPU", (it) => it.busy, Math.max)], range, percent, 1),
  ];
}

/** @param {Schemas["ThreadLoad"][]} threads */
function cores(threads) {
  const core = (/** @type {Schemas["ThreadLoad"]} */ { cpu, busy }) => {
    const level = h("span", busy > 0.85 ? "warn" : "");
    level.style.height = percent(busy);
    return h("span", { className: "core", title: `CPU ${cpu}: ${percent(busy)}` }, level);
  };
  return h("span", "cores", threads.map(core));
}

/**
 * @param {Broker} broker
 * @param {Schemas["Replica"] | undefined} replica
 */
function state({ vitals, problem, is_down }, replica) {
  const mark = () => {
    if (is_down) return badge("down", "bad");
    if (!vitals) return replica?.state === "foreign" ? badge("RocketMQ") : badge("unreachable", "bad");
    if (vitals.refusal || replica?.state === "refusing_writes") return badge("refuses sends", "bad");
    if (vitals.damage?.length) return badge("has damage", "bad");
    if (vitals.archive?.error) return badge("archive failing", "bad");
    if (replica?.state === "not_copying") return badge("not copying", "bad");
    if (replica?.state === "catching_up") return badge(`${size(replica.lag_bytes ?? 0)} behind`, "warn");
    if (vitals.disks.some((disk) => disk.is_nearly_full)) return badge("disk nearly full", "warn");
    return vitals.permission & MAY_WRITE ? badge("healthy", "good") : badge("drained", "warn");
  };
  return h("a", { href: "#/doctor", title: problem ?? vitals?.refusal ?? replica?.problem ?? "" }, mark());
}

/**
 * @param {Schemas["Replica"][]} members
 * @returns {Column<Broker>[]}
 */
function brokerColumns(members) {
  /** @type {(cell: (vitals: Schemas["Vitals"]) => Node | string) => (broker: Broker) => Node | string} */
  const known = (cell) => (broker) => (broker.vitals ? cell(broker.vitals) : NONE);
  return [
    ["Broker", (it) => h("strong", {}, it.name)],
    ["Address", (it) => h("code", {}, it.address)],
    ["Role", (it) => (it.is_down ? NONE : it.is_master ? "master" : "slave")],
    [
      "State",
      (it) =>
        state(
          it,
          members.find((member) => member.address === it.address),
        ),
    ],
    [">In/s", known((it) => rate(it.received.now.messages))],
    [">Out/s", known((it) => rate(it.delivered.now.messages))],
    ["Cores", known((it) => cores(it.threads))],
    [">Store", known((it) => size(it.store_bytes))],
    [
      ">Disk",
      known((it) =>
        percent(Math.max(0, ...it.disks.map((disk) => disk.used_bytes / (disk.used_bytes + disk.free_bytes || 1)))),
      ),
    ],
    [">Timers", known((it) => whole(it.timers))],
  ];
}

/** @param {Schemas["TopicRow"][]} topics */
function busiest(topics) {
  /** @type {Column<Schemas["TopicRow"]>[]} */
  const columns = [
    ["Topic", (it) => topicLink(it.name)],
    [">In/s", (it) => rate(it.received.messages)],
    [">Messages", (it) => whole(it.messages)],
  ];
  return card(
    "Busiest topics",
    table(columns, topics, empty("No topics yet", "Try `ringmq send greetings hello`.")),
    h("a", { href: "#/topics" }, "All topics"),
  );
}

/** @param {Schemas["GroupRow"][]} groups */
function slowest(groups) {
  /** @type {Column<Schemas["GroupRow"]>[]} */
  const columns = [["Group", (it) => groupLink(it.name)], ["State", groupState], ...LAG_COLUMNS];
  return card(
    "Groups by lag",
    table(columns, groups, empty("No consumer groups yet", "One appears when its first consumer starts.")),
    h("a", { href: "#/groups" }, "All groups"),
  );
}
