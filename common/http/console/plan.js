// A change is shown as its plan, and made only by a second click.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { button, failure, form, notice, warnings } from "./parts.js";

/** @import { Schemas } from "./api.js" */
/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} Change
 * @property {string} title
 * @property {string} verb on the button that makes it
 * @property {() => [method: string, resource: string, body?: object]} request
 * @property {() => void} done
 * @property {Child[]} [fields] With these, the plan is made once they are filled in.
 */

/** @typedef {Pick<Schemas["Plan"], "steps" | "cautions" | "asks_first" | "plan_id">} Outline */

/**
 * @param {Schemas["Plan"] | Schemas["Resent"]} answer
 * @returns {Outline}
 */
function outline(answer) {
  if ("steps" in answer) return answer;
  const { resent, summary, warnings: cautions, plan_id } = answer;
  return { steps: resent ? [summary] : [], cautions, asks_first: false, plan_id };
}

/** @param {Change} change */
export function propose({ title, verb, request, done, fields = [] }) {
  const [result, preview] = [h("div", "stack"), fields.length > 0 && h("button", {}, "Preview")];
  const confirm = button(verb, () => apply(), "primary");
  const body = form(
    () => show(),
    h("h2", {}, title),
    fields,
    result,
    h(
      "div",
      "row",
      h("span", "grow"),
      button("Cancel", () => dialog.close()),
      preview,
      confirm,
    ),
  );
  const dialog = h("dialog", { onclose: () => dialog.remove(), ariaLabel: title }, body);
  let version = 0;
  /** @type {Outline["plan_id"]} */
  let shownId;

  /** What is confirmed must be what was shown. */
  function forget() {
    version++;
    confirm.disabled = true;
    fill(result);
  }

  /** @param {import("./api.js").Query} query */
  function send(query) {
    const [method, resource, payload] = request();
    forget();
    fill(result, h("span", "faint", "Working…"));
    return call(method, resource, query, payload);
  }

  /** @param {unknown} error */
  function refuse(error) {
    fill(result, failure(error), !preview && h("div", "row", h("button", {}, "Preview")));
  }

  async function show() {
    const [answer, asked] = [send({ dry_run: true }), version];
    try {
      const plan = outline(await answer);
      if (asked !== version) return;
      const steps = plan.steps.map((step) => h("li", {}, sentence(step)));
      fill(
        result,
        steps.length ? h("ul", {}, steps) : notice("", "There is nothing to change."),
        warnings(plan.cautions),
      );
      shownId = plan.plan_id;
      confirm.disabled = steps.length === 0;
      confirm.classList.toggle("bad", plan.asks_first);
    } catch (error) {
      refuse(error);
    }
  }

  async function apply() {
    try {
      await send({ plan_id: shownId });
    } catch (error) {
      return refuse(error);
    }
    dialog.close();
    done();
  }

  body.oninput = forget;
  forget();
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
  if (fields.length === 0) show();
}
