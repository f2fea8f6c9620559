// One message, and what has become of it.

import { call, path } from "../api.js";
import { h } from "../dom.js";
import { sentence, size, time } from "../format.js";
import { badge, button, card, empty, groupLink, heading, live, table, topicLink, warnings } from "../parts.js";
import { bodyOf } from "./messages.js";

/** @import { Schemas } from "../api.js" */
/** @import { Column, Tone } from "../parts.js" */

const SHOWN_BYTES = 256 * 1024;

/** @type {Partial<Record<Schemas["EventKind"] | Schemas["State"], Tone>>} */
const TONES = {
  consumed: "good",
  failed: "bad",
  dead_letter: "bad",
  retried: "warn",
  in_flight: "warn",
  retrying: "warn",
  skipped: "warn",
};

/** @type {Column<Schemas["Fate"]>[]} */
const DELIVERIES = [
  ["Group", (it) => groupLink(it.group)],
  ["State", (it) => badge(it.state.replace("_", " "), TONES[it.state])],
  ["Because", (it) => it.text],
];

/** @type {Column<[string, Node | string]>[]} */
const FACTS = [
  ["Name", ([name]) => h("span", "faint", name)],
  ["Value", ([, value]) => h("code", {}, value)],
];

/** @param {Schemas["Event"]} event */
function step({ kind, group, text, unix_millis }) {
  return h(
    "li",
    TONES[kind] ?? "",
    group && groupLink(group),
    group ? `: ${text}` : sentence(text),
    h("div", "faint", time(unix_millis)),
  );
}

/** @param {Schemas["Timeline"]} timeline */
function render({ message, events, fates, ...timeline }) {
  /** @type {[string, Node | string][]} */
  const facts = [
    ["Topic", topicLink(message.topic)],
    ["Id", message.id],
    ["Offset id", message.offset_id],
    ...Object.entries(message.properties),
  ];
  const none = empty("No group has it in sight", "None reads its topic, or the message is still held.");
  return [
    warnings(timeline.warnings),
    h(
      "div",
      "columns",
      card("Timeline", h("ol", "timeline", events.map(step))),
      card("Groups", h("div", "wrapping", table(DELIVERIES, fates, none))),
    ),
    card("Body", h("pre", {}, bodyOf(message)), h("span", "faint", message.body_note ?? size(message.size))),
    card("Properties", h("div", "wrapping", table(FACTS, facts))),
  ];
}

/**
 * @param {string} id
 * @param {string | null} topic
 */
export function timelinePage(id, topic) {
  const resource = topic ? path`topics/${topic}/messages/${id}` : path`messages/${id}`;
  const view = live(() => call("GET", resource, { max_body: SHOWN_BYTES }), render);
  return [heading("Message", button("Refresh", view.refresh)), view.element];
}
