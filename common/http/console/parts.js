// The pieces that pages are made of.

import { call, path } from "./api.js";
import { fill, h } from "./dom.js";
import { count, NONE, rate, sentence, span, whole } from "./format.js";

/** @import { Schemas } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @typedef {"" | "good" | "warn" | "bad"} Tone */

/**
 * A title that starts with `>` is of a column of numbers.
 * @template T
 * @typedef {[string, (row: T) => Child | Child[]]} Column
 */

const PAGE_ROWS = 100;

/** @type {(text: string, tone?: Tone) => HTMLElement} */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/** @type {(tone: Tone, ...children: (Child | Child[])[]) => HTMLElement} */
export const notice = (tone, ...children) =>
  h("div", { className: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, ...children);

/** @param {unknown} error */
export const failure = (error) =>
  notice("bad", prose(sentence(error instanceof Error ? error.message : String(error))));

/** @param {string[]} texts */
export const warnings = (texts) => texts.map((text) => notice("warn", prose(text)));

/** @type {(title: string, advice?: string) => HTMLElement} */
export const empty = (title, advice = "") => h("div", "empty", h("strong", {}, title), prose(advice));

/** @type {(title: string, ...actions: Child[]) => HTMLElement} */
export const heading = (title, ...actions) => h("div", "row", h("h1", {}, title), actions);

/** @type {(title: string, body: Child | Child[], ...actions: Child[]) => HTMLElement} */
export const card = (title, body, ...actions) =>
  h("section", "card", h("header", "row", h("h2", {}, title), actions), body);

/** @type {(label: string, value: string, note: string) => HTMLElement} */
export const tile = (label, value, note) =>
  h("div", "card tile", h("span", "faint", label), h("strong", {}, value), h("span", "faint", note));

/** @type {(text: string, onclick: () => void, className?: string) => HTMLButtonElement} */
export const button = (text, onclick, className = "") => h("button", { type: "button", onclick, className }, text);

/** @type {(label: string, control: HTMLElement) => HTMLElement} */
export const field = (label, control) => h("label", {}, label, control);

/** @param {string} name */
export const topicLink = (name) => h("a", { href: path`#/topics/${name}` }, name);

/** @param {string} name */
export const groupLink = (name) => h("a", { href: path`#/groups/${name}` }, name);

/**
 * The API puts commands in backticks.
 * @param {string} text
 */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/** @param {Schemas["GroupRow"]} group */
export function groupState(group) {
  if (group.is_paused) return badge("paused", "warn");
  if (group.conflict) return badge("conflict", "bad");
  if (group.members === 0) return badge("offline");
  if (group.protocol === "kafka") return badge("online (Kafka)", "good");
  return badge(group.is_broadcast ? "broadcast" : "online", "good");
}

/**
 * A Kafka fetch names no group, so such a group's rate is not known.
 * @type {Column<{ delivered: { messages: number }, protocol?: string | null }>}
 */
export const OUT_COLUMN = [">Out/s", (it) => (it.protocol === "kafka" ? NONE : rate(it.delivered.messages))];

/** @type {Column<{ lag?: Schemas["Backlog"] | null }>[]} */
export const LAG_COLUMNS = [
  [">Lag", (row) => whole(row.lag?.messages)],
  [">Oldest", (row) => (row.lag?.messages ? span(row.lag.millis) : NONE)],
];

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {Child} [otherwise] for when there are none
 */
export function table(columns, rows, otherwise) {
  if (rows.length === 0) return otherwise;
  const kinds = columns.map(([title]) => (title.startsWith(">") ? "figure" : ""));
  const titles = columns.map(([title], at) => h("th", kinds[at], title.replace(">", "")));
  const line = (/** @type {T} */ row) =>
    h(
      "tr",
      {},
      columns.map(([, cell], at) => h("td", kinds[at], cell(row))),
    );
  return h("div", "scroll", h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows.map(line))));
}

/**
 * Nothing if one page holds them all.
 * @param {{ skip: number }} paging
 * @param {number} total
 * @param {() => void} turned
 */
export function pager(paging, total, turned) {
  const turn = (/** @type {string} */ text, /** @type {number} */ skip) => {
    const control = button(text, () => {
      paging.skip = skip;
      turned();
    });
    control.disabled = skip < 0 || skip >= total;
    return control;
  };
  const range = `${whole(Math.min(paging.skip + 1, total))}–${whole(Math.min(paging.skip + PAGE_ROWS, total))} of ${whole(total)}`;
  const controls = [turn("Previous", paging.skip - PAGE_ROWS), turn("Next", paging.skip + PAGE_ROWS)];
  return (total > PAGE_ROWS || paging.skip > 0) && h("div", "row padded", h("span", "faint grow", range), controls);
}

/** @param {{ skip: number }} paging */
export const pageQuery = (paging) => ({ skip: paging.skip, limit: PAGE_ROWS });

/**
 * A table of which one page at a time is in the document.
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {{ skip: number }} paging
 * @param {Child} [otherwise]
 */
export function pagedTable(columns, rows, paging, otherwise) {
  const box = h("div");
  const draw = () =>
    fill(
      box,
      table(columns, rows.slice(paging.skip, paging.skip + PAGE_ROWS), otherwise),
      pager(paging, rows.length, draw),
    );
  draw();
  return box;
}

/**
 * It loads now, and then every so many seconds while it is in sight. After a failure it keeps
 * what it had, and says how old that is.
 * @template T
 * @param {() => Promise<T>} load
 * @param {(data: T) => (Child | Child[])[]} render
 * @param {number} [seconds]
 */
export function live(load, render, seconds = 0) {
  const [status, content] = [h("div", "stack"), h("div", "stack", h("div", "empty", "Loading…"))];
  const element = h("div", "stack", status, content);
  let [latest, loadedAt, timer] = [0, 0, 0];
  const controls = () => [...content.querySelectorAll("a, button")];

  async function refresh() {
    const turn = ++latest;
    clearTimeout(timer);
    try {
      const data = await load();
      if (turn !== latest) return;
      const focused = document.activeElement ? controls().indexOf(document.activeElement) : -1;
      fill(content, ...render(data));
      fill(status);
      /** @type {HTMLElement | undefined} */ (controls()[focused])?.focus({ preventScroll: true });
      loadedAt = Date.now();
    } catch (error) {
      if (turn !== latest) return;
      const age = loadedAt
        ? `What is shown is ${count(Math.round((Date.now() - loadedAt) / 1000), "second")} old.`
        : "";
      fill(status, failure(error), h("div", "row", button("Try again", refresh), h("span", "faint", age)));
      if (!loadedAt) fill(content);
    }
    if (seconds) timer = setTimeout(tick, seconds * 1000);
  }

  function tick() {
    const selection = getSelection();
    const isSelecting = selection?.type === "Range" && content.contains(selection.anchorNode);
    if (!element.isConnected) return;
    if (document.hidden || isSelecting) timer = setTimeout(tick, 500);
    else refresh();
  }

  refresh();
  return { element, refresh };
}

/**
 * An input that suggests the names of topics as one types.
 * @param {string} value
 * @param {boolean} required
 */
export function topicField(value, required) {
  const [input, options] = [
    h("input", { value, required, name: "topic", autocomplete: "off" }),
    h("datalist", { id: "topics" }),
  ];
  const suggest = debounced(async () => {
    /** @type {Schemas["List_TopicRow"] | null} */
    const list = await call("GET", "topics", { search: input.value, limit: 20 }).catch(() => null);
    fill(
      options,
      list?.rows.map((topic) => h("option", { value: topic.name })),
    );
  });
  input.setAttribute("list", options.id);
  input.oninput = input.onfocus = suggest;
  return { input, element: h("label", {}, "Topic", input, options) };
}

/** @param {() => void} action */
export function debounced(action) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 150);
  };
}

/**
 * @param {() => void} submitted
 * @param {(Child | Child[])[]} children
 */
export function form(submitted, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submitted();
  };
  return h("form", { className: "stack", onsubmit }, ...children);
}
