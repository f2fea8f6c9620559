// The lists of topics and of groups. The broker searches, sorts and pages them.

import { call, path } from "../api.js";
import { h } from "../dom.js";
import { count, rate, size, whole } from "../format.js";
import {
  button,
  debounced,
  empty,
  field,
  groupLink,
  groupState,
  heading,
  LAG_COLUMNS,
  live,
  OUT_COLUMN,
  pageQuery,
  pager,
  table,
  topicLink,
  warnings,
} from "../parts.js";
import { propose } from "../plan.js";

/** @import { Schemas } from "../api.js" */
/** @import { Column } from "../parts.js" */

/**
 * @template T
 * @param {"topic" | "group"} kind
 * @param {Column<T>[]} columns
 * @param {string} advice for when there are none
 */
function list(kind, columns, advice) {
  const paging = { skip: 0 };
  const search = h("input", {
    type: "search",
    className: "grow",
    placeholder: `Search ${kind}s`,
    ariaLabel: `Search ${kind}s`,
  });
  const sort = h(
    "select",
    { ariaLabel: "Order" },
    ["name", "rate", "lag"].map((value) => h("option", { value }, `By ${value}`)),
  );
  const all = h("input", { type: "checkbox" });
  /** @returns {Promise<{ rows: T[], total: number, hidden: number, warnings: string[] }>} */
  const load = () =>
    call("GET", `${kind}s`, { search: search.value.trim(), sort: sort.value, all: all.checked, ...pageQuery(paging) });
  /** @type {{ element: HTMLElement, refresh: () => Promise<void> }} */
  const view = live(
    load,
    (found) => {
      const hidden = found.hidden ? `${count(found.hidden, `internal ${kind}`)} would match.` : "Check the spelling.";
      const nothing = search.value
        ? empty(`No ${kind} matches “${search.value}”`, hidden)
        : empty(`No ${kind}s yet`, advice);
      return [
        warnings(found.warnings),
        h("div", "card", table(columns, found.rows, nothing), pager(paging, found.total, view.refresh)),
      ];
    },
    5,
  );
  const controls = h("div", "row", search, sort, h("label", {}, all, "Internal ones"));
  controls.oninput = debounced(() => {
    paging.skip = 0;
    view.refresh();
  });
  return [controls, view.element];
}

function createTopic() {
  const [name, queues] = [
    h("input", { required: true }),
    h("input", { type: "number", value: "8", min: "1", required: true }),
  ];
  propose({
    title: "New topic",
    verb: "Create",
    fields: [h("div", "row", field("Name", name), field("Queues on each broker", queues))],
    request: () => ["PUT", path`topics/${name.value.trim()}`, { queues: queues.valueAsNumber }],
    done: () => location.assign(path`#/topics/${name.value.trim()}`),
  });
}

export function topicsPage() {
  /** @type {Column<Schemas["TopicRow"]>[]} */
  const columns = [
    ["Topic", (it) => topicLink(it.name)],
    [">Queues", (it) => whole(it.read_queues)],
    [">Messages", (it) => whole(it.messages)],
    [">In/s", (it) => rate(it.received.messages)],
    [">Bytes in", (it) => `${size(it.received.bytes)}/s`],
    [">Groups", (it) => whole(it.groups)],
    [">Worst lag", (it) => whole(it.lag)],
    ["Brokers", (it) => [...it.brokers, ...it.brokers_down.map((name) => `${name} (down)`)].join(", ")],
  ];
  return [
    heading("Topics", button("New topic", createTopic, "primary")),
    ...list("topic", columns, "Create one, or try `ringmq send greetings hello`."),
  ];
}

export function groupsPage() {
  /** @type {Column<Schemas["GroupRow"]>[]} */
  const columns = [
    ["Group", (it) => groupLink(it.name)],
    ["State", groupState],
    [">Members", (it) => whole(it.members)],
    OUT_COLUMN,
    ...LAG_COLUMNS,
    [
      ">Dead letters",
      (it) => (it.dead_letters ? h("a", { href: path`#/dead-letters/${it.name}` }, whole(it.dead_letters)) : "0"),
    ],
    ["Topics", (it) => it.topics.slice(0, 20).join(", ")],
  ];
  return [heading("Consumer groups"), ...list("group", columns, "One appears when its first consumer starts.")];
}
