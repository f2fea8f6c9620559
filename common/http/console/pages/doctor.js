import { call, queryString } from "../api.js";
import { h } from "../dom.js";
import { whole } from "../format.js";
import { badge, empty, form, groupLink, heading, live, prose, topicField, topicLink } from "../parts.js";

/** @import { Schemas } from "../api.js" */

const MOST_SHOWN = 200;

/** @type {Record<Schemas["Severity"], import("../parts.js").Tone>} */
const TONES = { error: "bad", warning: "warn", note: "" };

/** @param {Schemas["Finding"]} finding */
function show({ severity, problem, remedy, topic, group, check }) {
  const links = [group && groupLink(group), topic && check !== "no_route" && topicLink(topic)];
  const text = h("div", "grow", h("strong", {}, problem), h("div", "faint", prose(remedy)));
  return h("div", "card padded row", badge(severity, TONES[severity]), text, links);
}

/** @param {Schemas["Diagnosis"]} diagnosis */
function render({ findings, checked }) {
  const scope = `Checked ${checked.join(", ")}. Addresses are tried from the broker that serves this page.`;
  if (findings.length === 0) return [h("div", "card", empty("Nothing is wrong", scope))];
  const more =
    findings.length > MOST_SHOWN
      ? `${whole(findings.length - MOST_SHOWN)} more are left out; \`ringmq doctor\` lists all. `
      : "";
  return [findings.slice(0, MOST_SHOWN).map(show), h("span", "faint", prose(more + scope))];
}

/** @param {string} name */
export function doctorPage(name) {
  const topic = topicField(name, false);
  const view = live(() => call("GET", "cluster/doctor", { topic: name }), render, 15);
  const check = () => {
    const chosen = topic.input.value.trim();
    if (chosen === name) view.refresh();
    else location.assign(`#/doctor${queryString({ topic: chosen })}`);
  };
  topic.input.placeholder = "all, or one that has no route";
  return [
    heading("Doctor"),
    h("div", "card padded", form(check, h("div", "row", topic.element, h("button", "primary", "Check")))),
    view.element,
  ];
}
