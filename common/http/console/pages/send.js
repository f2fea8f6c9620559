import { call, path } from "../api.js";
import { fill, h } from "../dom.js";
import { failure, field, form, heading, notice, topicField } from "../parts.js";
import { messageLink } from "./messages.js";

/** @import { Schemas } from "../api.js" */

/** @param {string} name */
export function sendPage(name) {
  const topic = topicField(name, true);
  const [tag, keys, delay] = ["", "with spaces between", "such as 30s"].map((placeholder) =>
    h("input", { placeholder }),
  );
  const [body, result, submit] = [
    h("textarea", { rows: 10, required: true }),
    h("div", "stack"),
    h("button", "primary", "Send"),
  ];

  async function send() {
    const to = topic.input.value.trim();
    submit.disabled = true;
    try {
      /** @type {Schemas["Sent"]} */
      const sent = await call(
        "POST",
        path`topics/${to}/messages`,
        { tag: tag.value.trim(), keys: keys.value, delay: delay.value },
        body.value,
      );
      const position =
        typeof sent.queue_offset === "number" ? `at offset ${sent.queue_offset}` : "and held until it is due";
      fill(
        result,
        notice(
          "good",
          `Stored on ${sent.broker} for queue ${sent.queue_id}, ${position}. `,
          messageLink("Follow it", to, sent.offset_id),
        ),
      );
    } catch (error) {
      fill(result, failure(error));
    }
    submit.disabled = false;
  }
  const options = h("div", "row", topic.element, field("Tag", tag), field("Keys", keys), field("Delay", delay));
  return [
    heading("Send a message"),
    h("div", "card padded", form(send, options, field("Body", body), h("div", "row", submit))),
    result,
  ];
}
