// Asks for the credentials that the REST API takes.

import { ApiError, get, messageOf, setLogin } from "./api.js";
import { h, render } from "./dom.js";
import { hurry } from "./monitor.js";
import { muted, notice } from "./parts.js";

/** As UTF-8, which `btoa` alone refuses. @param {string} text */
const base64 = (text) => btoa(String.fromCharCode(...new TextEncoder().encode(text)));

/** @returns {View} */
export function loginPage() {
  const user = h("input", { autocomplete: "username" });
  const secret = h("input", { type: "password", autocomplete: "current-password", required: true });
  const refusal = h("div", { role: "alert" });
  const element = h(
    "form",
    { class: "card login" },
    h("h1", {}, "Log in"),
    h("label", {}, "User", user),
    h("label", {}, "Password or token", secret),
    muted("With a token, leave the user empty."),
    refusal,
    h("button", { class: "primary" }, "Log in"),
  );
  element.onsubmit = (event) => {
    event.preventDefault();
    setLogin(user.value ? `Basic ${base64(`${user.value}:${secret.value}`)}` : `Bearer ${secret.value.trim()}`);
    get("/cluster").then(hurry, (error) => {
      setLogin(null);
      render(refusal, notice("bad", error instanceof ApiError && error.status === 401 ? "The worker does not accept these credentials." : messageOf(error)));
    });
  };
  return { element };
}
