import { call, path, queryString } from "../api.js";
import { h } from "../dom.js";
import { count, NONE, rate, sentence, size, span, whole, ZONE } from "../format.js";
import {
  button,
  card,
  empty,
  field,
  groupState,
  heading,
  LAG_COLUMNS,
  live,
  notice,
  OUT_COLUMN,
  pagedTable,
  tile,
  topicLink,
  warnings,
} from "../parts.js";
import { propose } from "../plan.js";

/** @import { Schemas } from "../api.js" */
/** @import { Column } from "../parts.js" */

/** @type {Column<Schemas["Member"]>[]} */
const MEMBERS = [
  ["Client id", (it) => h("code", {}, it.client_id)],
  ["Address", (it) => h("code", {}, it.address)],
  ["Language", (it) => it.language],
];

/** @type {Column<Schemas["Progress"]>[]} */
const QUEUES = [
  ["Topic", (it) => it.topic],
  ["Broker", (it) => it.broker],
  [">Queue", (it) => String(it.queue_id)],
  [">Partition", (it) => String(it.partition ?? NONE)],
  [
    ">Offset",
    ({ topic, broker, queue_id, offset }) =>
      h("a", { href: `#/messages${queryString({ topic, broker, queue: queue_id, offset })}` }, whole(offset)),
  ],
  [">Next offset", (it) => whole(it.max_offset)],
  ...LAG_COLUMNS,
  [">In flight", (it) => whole(it.lag.in_flight)],
  [">Still for", (it) => (it.lag.messages ? span(it.lag.stalled_millis) : NONE)],
];

/** @param {{ topic: string, lag?: Schemas["Backlog"] | null }} row */
const isWorthShowing = (row) => !row.topic.startsWith("%RETRY%") || Boolean(row.lag?.messages);

/** @param {string} name */
export function groupPage(name) {
  const resource = path`groups/${name}`;
  const [memberPage, topicPage, queuePage] = [{ skip: 0 }, { skip: 0 }, { skip: 0 }];
  /** @type {string[]} */
  let topics = [];

  /** @param {Schemas["GroupDetail"]} detail */
  function render({ group, subscriptions, ...detail }) {
    topics = group.topics;
    /** @type {Column<Schemas["Reader"]>[]} */
    const readers = [
      ["Topic", (it) => topicLink(it.topic)],
      ["Filter", (it) => h("code", {}, Object.hasOwn(subscriptions, it.topic) ? subscriptions[it.topic] : NONE)],
      OUT_COLUMN,
      ...LAG_COLUMNS,
    ];
    const pause = () =>
      change(group.is_paused ? "Resume" : "Pause", ["PATCH", resource, { settings: { paused: !group.is_paused } }]);
    const undo = () => change("Undo the rewind of", ["POST", `${resource}/rewind`, { undo: true }]);
    const letters =
      group.dead_letters > 0 && h("a", { className: "button", href: path`#/dead-letters/${name}` }, "Dead letters");
    const actions = [
      button("Rewind…", rewind, "primary"),
      detail.can_undo_rewind && button("Undo rewind…", undo),
      button(group.is_paused ? "Resume…" : "Pause…", pause),
    ];
    return [
      h("div", "row", groupState(group), h("span", "grow"), letters, actions, button("Delete…", remove)),
      warnings(detail.warnings),
      group.conflict && notice("bad", sentence(group.conflict)),
      group.deleted_unread > 0 &&
        notice("bad", `Retention has deleted ${count(group.deleted_unread, "message")} before this group read them.`),
      h("div", "tiles", [
        tile(
          "Lag",
          whole(group.lag.messages),
          group.lag.messages ? `the oldest is ${span(group.lag.millis)} old` : "caught up",
        ),
        group.protocol === "kafka"
          ? tile("Messages out", NONE, "Kafka's fetches name no group")
          : tile("Messages out", `${rate(group.delivered.messages)}/s`, `${size(group.delivered.bytes)}/s`),
        tile("In flight", whole(group.lag.in_flight), "delivered, not yet committed"),
        tile("Dead letters", whole(group.dead_letters), "waiting to be resent"),
      ]),
      h("div", "columns", [
        card(
          "Topics",
          pagedTable(readers, detail.readers.filter(isWorthShowing), topicPage, empty("It has read no topic yet")),
        ),
        card(
          "Members",
          pagedTable(MEMBERS, detail.members, memberPage, empty("No member is online", "Its offsets are kept.")),
        ),
      ]),
      card(
        "Queues",
        pagedTable(
          QUEUES,
          detail.queues.filter(isWorthShowing),
          queuePage,
          empty("The brokers keep no offsets for it"),
        ),
      ),
    ];
  }

  /** @type {(verb: string, request: [string, string, object?], done?: () => void) => void} */
  const change = (verb, request, done = view.refresh) =>
    propose({ title: `${verb} ${name}`, verb: verb.split(" ")[0], request: () => request, done });
  const remove = () => change("Delete", ["DELETE", resource], () => location.assign("#/groups"));

  function rewind() {
    const to = h("input", { required: true, placeholder: "-15m, 2025-03-01 14:30, earliest or latest" });
    const topic = h(
      "select",
      {},
      h("option", { value: "" }, "All that it reads"),
      topics.map((value) => h("option", { value }, value)),
    );
    propose({
      title: `Rewind ${name}`,
      verb: "Rewind",
      fields: [field("To", to), field("Topic", topic)],
      request: () => [
        "POST",
        `${resource}/rewind`,
        { to: to.value.trim(), zone: ZONE, topics: topic.value ? [topic.value] : [] },
      ],
      done: view.refresh,
    });
  }

  /** @type {{ element: HTMLElement, refresh: () => Promise<void> }} */
  const view = live(() => call("GET", resource), render, 3);
  return [heading(name), view.element];
}
