import { call, path } from "../api.js";
import { h } from "../dom.js";
import { count, NONE, time, whole } from "../format.js";
import {
  badge,
  button,
  card,
  empty,
  groupLink,
  heading,
  live,
  pagedTable,
  pageQuery,
  pager,
  table,
  topicLink,
  warnings,
} from "../parts.js";
import { propose } from "../plan.js";
import { bodyOf, messageLink, SHOWN_BYTES } from "./messages.js";

/** @import { Schemas } from "../api.js" */
/** @import { Column } from "../parts.js" */

const nothing = () => empty("No dead letters", "A message becomes one when a group has failed on it too often.");

export function dlqCountsPage() {
  const paging = { skip: 0 };
  /** @type {Column<Schemas["LetterCount"]>[]} */
  const columns = [
    ["Group", (it) => h("a", { href: path`#/dead-letters/${it.group}` }, it.group)],
    [">Waiting", (it) => whole(it.waiting)],
    [">Resent", (it) => whole(it.resent)],
  ];
  const render = (/** @type {Schemas["List_LetterCount"]} */ list) => [
    warnings(list.warnings),
    h("div", "card", pagedTable(columns, list.rows, paging, nothing())),
  ];
  return [heading("Dead letters"), live(() => call("GET", "dead-letters"), render, 10).element];
}

/** @param {string} group */
export function dlqPage(group) {
  const [resource, paging] = [path`dead-letters/${group}`, { skip: 0 }];
  /** @type {(ids: string[]) => void} */
  const resend = (ids) =>
    propose({
      title: `Resend to ${group}`,
      verb: "Resend",
      request: () => ["POST", `${resource}/resend`, { ids }],
      done: view.refresh,
    });
  const purge = () =>
    propose({
      title: `Purge the dead letters of ${group}`,
      verb: "Purge",
      request: () => ["POST", `${resource}/purge`],
      done: view.refresh,
    });
  /** @type {Column<Schemas["Letter"]>[]} */
  const columns = [
    ["Given up", (it) => messageLink(time(it.store_timestamp), it.original_topic ?? it.topic, it.id)],
    ["State", (it) => (it.resent ? badge("resent", "good") : badge("waiting", "warn"))],
    ["Topic", (it) => (it.original_topic ? topicLink(it.original_topic) : NONE)],
    [">Tries", (it) => whole(it.tries)],
    ["Keys", (it) => it.keys.join(" ") || NONE],
    ["Body", (it) => h("code", {}, bodyOf(it))],
    [">", (it) => button("Resend…", () => resend([it.offset_id]))],
  ];
  const render = (/** @type {Schemas["Letters"]} */ { letters, waiting, resent, ...found }) => [
    warnings(found.warnings),
    card(
      `${count(waiting, "waiting letter")}, ${whole(resent)} resent`,
      [table(columns, letters, nothing()), pager(paging, waiting + resent, view.refresh)],
      groupLink(group),
      waiting + resent > 0 && button("Purge…", purge),
      waiting > 0 && button("Resend all…", () => resend([]), "primary"),
    ),
  ];
  /** @type {{ element: HTMLElement, refresh: () => Promise<void> }} */
  const view = live(() => call("GET", resource, { ...pageQuery(paging), max_body: SHOWN_BYTES }), render, 10);
  return [heading(`Dead letters of ${group}`), view.element];
}
