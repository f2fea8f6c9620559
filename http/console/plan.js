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

/** @typedef {Pick<Schemas["Plan"], "steps" | "cautions" | "asks_first">} Outline */

/**
 * @param {Schemas["Plan"] | Schemas["Resent"]} answer
 * @returns {Outline}
 */
function outline(answer) {
  if ("steps" in answer) return answer;
  return { steps: answer.resent ? [answer.summary] : [], cautions: answer.warnings, asks_first: false };
}

/** @param {Change} change */
export function propose({ title, verb, request, done, fields = [] }) {
  const [result, preview] = [h("div", "stack"), fields.length > 0 && h("button", {}, "Preview")];
  const confirm = button(verb, () => attempt(true), "primary");
  const body = form(
    () => attempt(false),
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

  /** What is confirmed must be what was shown. */
  function forget() {
    version++;
    confirm.disabled = true;
    fill(result);
  }

  /** @param {boolean} isConfirmed */
  async function attempt(isConfirmed) {
    const [method, resource, payload] = request();
    forget();
    const asked = version;
    fill(result, h("span", "faint", "Working…"));
    try {
      const plan = outline(await call(method, resource, isConfirmed ? { confirm: true } : { dry_run: true }, payload));
      if (isConfirmed) {
        dialog.close();
        done();
      } else if (asked === version) {
        const steps = plan.steps.map((step) => h("li", {}, sentence(step)));
        fill(
          result,
          steps.length ? h("ul", {}, steps) : notice("", "There is nothing to change."),
          warnings(plan.cautions),
        );
        confirm.disabled = steps.length === 0;
        confirm.classList.toggle("bad", plan.asks_first);
      }
    } catch (error) {
      fill(result, failure(error));
    }
  }

  body.oninput = forget;
  forget();
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
  if (fields.length === 0) attempt(false);
}
