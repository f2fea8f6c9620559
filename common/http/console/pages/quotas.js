// Usage against quotas, for tenants, topics and groups.

import { call } from "../api.js";
import { h } from "../dom.js";
import { count, NONE, percent, size, whole } from "../format.js";
import { badge, card, empty, heading, live, pager, table, warnings } from "../parts.js";

/** @import { Schemas } from "../api.js" */

const ON_PAGE = 100;
/** @type {Record<string, string>} */
const TITLES = {
  messages_in: "Messages in",
  bytes_in: "Bytes in",
  messages_out: "Messages out",
  bytes_out: "Bytes out",
  connections: "Connections",
  backlog: "Backlog",
  topics: "Topics",
  queues: "Queues",
  groups: "Groups",
};

/**
 * @param {string} measure
 * @param {number | undefined} number
 */
function amount(measure, number) {
  if (number === undefined) return NONE;
  return (measure.startsWith("bytes") ? size(number) : whole(number)) + (measure.includes("_") ? "/s" : "");
}

/** @param {Schemas["QuotaRow"]} row */
function show({ holder, broker, limits, used, slowed, refused }) {
  const share = (/** @type {string} */ measure) => {
    const value = (used[measure] ?? 0) / limits[measure];
    return limits[measure] > 0 && h("div", "row", h("meter", { value, high: 0.9, optimum: 0 }), percent(value));
  };
  /** @type {import("../parts.js").Column<string>[]} */
  const columns = [
    ["Quota", (it) => TITLES[it]],
    [">Used", (it) => amount(it, used[it])],
    [">Limit", (it) => amount(it, limits[it])],
    ["Share", share],
  ];
  const measures = Object.keys(TITLES).filter((it) => it in limits || (holder.kind === "tenant" && it in used));
  return card(
    holder.name,
    table(columns, measures),
    badge(`${holder.kind} on ${broker}`),
    slowed > 0 && badge(`slowed ${count(slowed, "time")}`, "warn"),
    refused > 0 && badge(`${whole(refused)} refused`, "bad"),
  );
}

export function quotasPage() {
  const paging = { skip: 0 };
  /** @returns {Promise<Schemas["List_QuotaRow"]>} */
  const load = () => call("GET", "quotas");
  const advice = "Try `ringmq tenant create shop messages_in=1000`, or `ringmq quota set`.";
  /** @type {{ element: HTMLElement, refresh: () => Promise<void> }} */
  const view = live(
    load,
    (found) => [
      warnings(found.warnings),
      found.total === 0 && h("div", "card", empty("No tenants or quotas", advice)),
      h("div", "columns", found.rows.slice(paging.skip, paging.skip + ON_PAGE).map(show)),
      pager(paging, found.total, view.refresh),
    ],
    2,
  );
  return [heading("Tenants and quotas"), view.element];
}
