import { call, remember } from "../api.js";
import { fill, h } from "../dom.js";
import { failure, field, form, heading } from "../parts.js";

/** @param {() => void} done */
export function loginPage(done) {
  const name = h("input", { required: true, autocomplete: "username", autofocus: true });
  const secret = h("input", { required: true, type: "password", autocomplete: "current-password" });
  const status = h("div", "stack");
  const signIn = () => {
    remember([name.value.trim(), secret.value]);
    call("GET", "session").then(done, (error) => fill(status, failure(error)));
  };
  const fields = h(
    "div",
    "row",
    field("Access key", name),
    field("Secret key", secret),
    h("button", "primary", "Sign in"),
  );
  return [heading("Sign in"), h("div", "card padded", form(signIn, fields, status))];
}
