// Asks before acting, and reports the outcome.

import { messageOf } from "./api.js";
import { byId, h, render } from "./dom.js";
import { hurry } from "./monitor.js";
import { button, notice } from "./parts.js";

const TOAST_MS = 6000;
let toastTimer = 0;

/** An error stays until it is dismissed. @param {"good" | "bad"} tone @param {string} text */
export function toast(tone, text) {
  const clear = () => render(byId("toast"));
  clearTimeout(toastTimer);
  render(byId("toast"), notice(tone, h("p", {}, text), tone === "bad" && button("Dismiss", clear)));
  if (tone === "good") toastTimer = setTimeout(clear, TOAST_MS);
}

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {string} [consequence] If there is one, the user is asked first.
 * @property {() => Child} [fields] What the question asks beside yes or no.
 * @property {boolean} [danger]
 * @property {(answers: FormData) => Promise<unknown>} run
 */

/** @param {Action} action @param {string} subject @param {FormData} answers */
async function perform({ label, run }, subject, answers) {
  await run(answers).finally(hurry);
  toast("good", `${label}: accepted for ${subject}.`);
}

/** @param {Action} action @param {string} subject */
function ask(action, subject) {
  const refusal = h("div", { role: "alert" });
  const confirm = h("button", { class: action.danger ? "primary danger" : "primary" }, action.label);
  const cancel = button("Cancel", () => dialog.close());
  const form = h(
    "form",
    {},
    h("h2", { id: "question" }, `${action.label}: ${subject}`),
    h("p", {}, action.consequence),
    action.fields?.(),
    refusal,
    h("div", { class: "buttons" }, cancel, confirm),
  );
  const dialog = h("dialog", { "aria-labelledby": "question" }, form);
  dialog.onclose = () => dialog.remove();
  form.onsubmit = (event) => {
    event.preventDefault();
    confirm.disabled = true;
    perform(action, subject, new FormData(form)).then(
      () => dialog.close(),
      (error) => {
        render(refusal, notice("bad", messageOf(error)));
        confirm.disabled = false;
      },
    );
  };
  document.body.append(dialog);
  dialog.showModal();
  // A second Enter must not confirm.
  if (action.danger) cancel.focus();
}

/** @param {Action} action @param {string} subject */
export function actionButton(action, subject) {
  const act = () => perform(action, subject, new FormData()).catch((error) => toast("bad", messageOf(error)));
  const asks = Boolean(action.consequence);
  return button(action.label + (asks ? "…" : ""), asks ? () => ask(action, subject) : act, action.danger ? "danger" : "");
}
