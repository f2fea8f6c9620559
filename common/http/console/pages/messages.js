// Finding messages. The search is in the address, so that it can be shared.

import { call, path, queryString } from "../api.js";
import { h } from "../dom.js";
import { NONE, sentence, time, ZONE } from "../format.js";
import { empty, field, form, heading, live, notice, table, topicField, warnings } from "../parts.js";

/** @import { Schemas } from "../api.js" */
/** @import { Column } from "../parts.js" */

export const SHOWN_BYTES = 200;
const LIMIT = 100;
const FIELDS = [
  ["id", "Message id", ""],
  ["key", "Key", ""],
  ["from", "From", "-15m, or a date"],
  ["to", "To", "now"],
  ["broker", "Broker", "any"],
  ["queue", "Queue", "any"],
  ["offset", "From offset", ""],
];

/** @param {Schemas["Message"]} message */
export const bodyOf = (message) => message.body ?? `hex: ${message.body_hex}`;

/** @type {(text: string, topic: string, id: string) => HTMLElement} */
export const messageLink = (text, topic, id) => h("a", { href: path`#/messages/${id}` + queryString({ topic }) }, text);

/** @type {Column<Schemas["Message"]>[]} */
const COLUMNS = [
  ["Stored", (it) => messageLink(time(it.store_timestamp), it.topic, it.offset_id)],
  ["Place", (it) => h("span", "faint", `${it.broker} / ${it.queue_id} @ ${it.is_held ? "held" : it.queue_offset}`)],
  ["Tag", (it) => it.tag ?? NONE],
  ["Keys", (it) => it.keys.join(" ") || NONE],
  ["Body", (it) => h("code", {}, bodyOf(it))],
];

/** @param {URLSearchParams} query */
export function messagesPage(query) {
  const topic = topicField(query.get("topic") ?? "", false);
  const inputs = FIELDS.map(([name, , placeholder]) => h("input", { name, placeholder, value: query.get(name) ?? "" }));
  const fields = inputs.map((input, at) => field(FIELDS[at][1], input));
  const given = () => Object.fromEntries(inputs.map((input) => [input.name, input.value.trim()]));
  const [name, search] = [topic.input.value, given()];

  /** @returns {Promise<Schemas["Found"]>} */
  const load = () =>
    call("GET", path`topics/${name}/messages`, {
      ...search,
      zone: (search.from || search.to) && ZONE,
      limit: LIMIT,
      max_body: SHOWN_BYTES,
    });
  const nothing = empty("No message matches", "One that waits for its time or its commit is found only by its id.");
  const render = (/** @type {Schemas["Found"]} */ found) => [
    warnings(found.warnings),
    found.more && notice("", sentence(found.more.replace("raise the limit, or narrow", "to see the others, narrow"))),
    h(
      "div",
      "card",
      table(COLUMNS, search.from || search.offset ? found.messages : found.messages.toReversed(), nothing),
    ),
  ];
  const view = name ? live(load, render) : null;

  function find() {
    const [chosen, { id }, before] = [topic.input.value.trim(), given(), location.hash];
    location.assign(id && !chosen ? path`#/messages/${id}` : `#/messages${queryString({ topic: chosen, ...given() })}`);
    if (location.hash === before) view?.refresh();
  }
  const controls = form(
    find,
    h("div", "row", topic.element, fields.slice(0, 2)),
    h("div", "row", fields.slice(2), h("button", "primary", "Find")),
  );
  const hint = h(
    "div",
    "card",
    empty(
      "Choose a topic",
      "Then see its newest messages, or find one by id, key or time. An offset id needs no topic.",
    ),
  );
  return [heading("Messages"), h("div", "card padded", controls), view?.element ?? hint];
}
