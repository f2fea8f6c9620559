import { call, path, queryString } from "../api.js";
import { h } from "../dom.js";
import { count, NONE, rate, sentence, size, time, whole } from "../format.js";
import {
  button,
  card,
  empty,
  field,
  groupLink,
  heading,
  LAG_COLUMNS,
  live,
  OUT_COLUMN,
  pagedTable,
  table,
  tile,
  warnings,
} from "../parts.js";
import { propose } from "../plan.js";

/** @import { Schemas } from "../api.js" */
/** @import { Column } from "../parts.js" */

/** @param {number | null | undefined} bytes */
const knownSize = (bytes) => (typeof bytes === "number" ? size(bytes) : NONE);

/** @type {Column<Schemas["Reader"]>[]} */
const READERS = [
  ["Group", (it) => groupLink(it.group)],
  [">Members", (it) => whole(it.members)],
  OUT_COLUMN,
  ...LAG_COLUMNS,
];

/** @type {Column<Schemas["Placement"]>[]} */
const PLACEMENTS = [
  ["Broker", (it) => it.broker],
  [">Queues", (it) => whole(it.read_queues)],
  [">Written", (it) => whole(it.write_queues)],
  ["Access", (it) => it.access],
  ["Storage class", (it) => it.storage_class],
  [">Local", (it) => knownSize(it.local_bytes)],
  [">Remote", (it) => knownSize(it.remote_bytes)],
  [
    "Attributes",
    (it) =>
      h(
        "code",
        {},
        Object.entries(it.attributes)
          .map((pair) => pair.join("="))
          .join(" "),
      ),
  ],
];

/** @param {Pick<Schemas["TopicDetail"], "retention" | "placements">} detail */
function retentionLines({ retention, placements }) {
  const lines = retention
    ? [`it keeps ${retention}`]
    : placements.filter((it) => it.retention).map((it) => `on ${it.broker} it keeps ${it.retention}`);
  return lines.map((line) => h("p", {}, sentence(line)));
}

/**
 * Its first option, which is empty, leaves the setting as it is.
 * @param {Record<string, string>} options the text for each value
 */
const choice = (options) =>
  h(
    "select",
    {},
    Object.entries({ "": "Unchanged", ...options }).map(([value, text]) => h("option", { value }, text)),
  );

/**
 * @param {string} topic
 * @param {() => void} done
 */
function changeRetention(topic, done) {
  const age = h("input", { placeholder: "7d, forever or default" });
  const bytes = h("input", { placeholder: "10GiB or none" });
  const waits = choice({ true: "Yes", false: "No" });
  const policy = choice({ delete: "Delete", compact: "Compact", "compact,delete": "Compact and delete" });
  /** @returns {Partial<Schemas["TopicChange"]>} */
  const change = () => ({
    retention: age.value.trim() || null,
    retention_bytes: bytes.value.trim() || null,
    until_consumed: waits.value ? waits.value === "true" : null,
    cleanup_policy: policy.value || null,
  });
  propose({
    title: `Retention of ${topic}`,
    verb: "Change",
    fields: [
      field("Keep for", age),
      field("Size of each queue", bytes),
      field("Keep until every group has consumed it", waits),
      field("Cleanup policy", policy),
    ],
    request: () => ["PATCH", path`topics/${topic}`, change()],
    done,
  });
}

/** @param {string} topic */
export function topicPage(topic) {
  const [resource, queuePage, readerPage] = [path`topics/${topic}`, { skip: 0 }, { skip: 0 }];
  /** @type {Column<Schemas["QueueRow"]>[]} */
  const queues = [
    ["Broker", (it) => it.broker],
    [
      ">Queue",
      (it) =>
        h(
          "a",
          { href: `#/messages${queryString({ topic, broker: it.broker, queue: it.queue_id })}` },
          String(it.queue_id),
        ),
    ],
    [">Partition", (it) => String(it.partition ?? NONE)],
    [">First offset", (it) => whole(it.min_offset)],
    [">Next offset", (it) => whole(it.max_offset)],
    [">Messages", (it) => whole(it.max_offset - it.min_offset)],
    ["Last stored", (it) => time(it.last_stored)],
  ];
  const render = (/** @type {Schemas["TopicDetail"]} */ { topic: row, ...detail }) => [
    warnings(detail.warnings),
    detail.alias && h("p", {}, "RocketMQ's clients know it as ", h("code", {}, detail.alias)),
    retentionLines(detail),
    h("div", "tiles", [
      tile("Messages in", `${rate(row.received.messages)}/s`, `${size(row.received.bytes)}/s`),
      tile("Messages held", whole(row.messages), `on ${count(row.brokers.length, "broker")}`),
      tile("Local bytes", knownSize(detail.local_bytes), `${knownSize(detail.remote_bytes)} remote`),
      tile(
        "Queues",
        whole(row.read_queues),
        `${whole(row.write_queues)} written${detail.is_ordered ? ", in order" : ""}`,
      ),
      tile("Worst lag", whole(row.lag), `among ${count(row.groups, "group")}`),
    ]),
    card(
      "Groups",
      pagedTable(
        READERS,
        detail.readers,
        readerPage,
        empty("No group reads this topic", "Its messages wait until they expire."),
      ),
    ),
    card("Brokers", table(PLACEMENTS, detail.placements)),
    card("Queues", pagedTable(queues, detail.queues, queuePage)),
  ];
  const view = live(() => call("GET", resource), render, 3);

  function resize() {
    const number = h("input", { type: "number", min: "1", required: true });
    const fields = [field("Queues on each broker", number)];
    propose({
      title: `Resize ${topic}`,
      verb: "Resize",
      fields,
      request: () => ["PATCH", resource, { queues: number.valueAsNumber }],
      done: view.refresh,
    });
  }
  const purge = () =>
    propose({
      title: `Purge ${topic}`,
      verb: "Purge",
      request: () => ["POST", `${resource}/purge`],
      done: view.refresh,
    });
  const remove = () =>
    propose({
      title: `Delete ${topic}`,
      verb: "Delete",
      request: () => ["DELETE", resource],
      done: () => location.assign("#/topics"),
    });
  const links = ["Messages", "Send", "Doctor"].map((text) =>
    h("a", { className: "button", href: `#/${text.toLowerCase()}${queryString({ topic })}` }, text),
  );
  const actions = [
    button("Resize…", resize),
    button("Retention…", () => changeRetention(topic, view.refresh)),
    button("Purge…", purge),
    button("Delete…", remove),
  ];
  return [heading(topic, ...links, ...actions), view.element];
}
