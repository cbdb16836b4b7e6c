// A table's latest changes in Kafka, with before and after side by side.

import { get, messageOf, path } from "./api.js";
import { h, render } from "./dom.js";
import { isAdmin } from "./monitor.js";
import { badge, dateTime, muted, notice } from "./parts.js";

const KEPT = 50;

/** @typedef {Change & Placed & {id: number}} Listed */

/** The columns that an update changed. @param {Change} change */
const changed = ({ before, after }) => (before && after ? Object.keys(after).filter((name) => name in before && before[name] !== after[name]) : []);

/** @param {Change} change */
function comparison(change) {
  const { before, after, text } = change;
  if (text) return h("pre", {}, text);
  const differing = new Set(changed(change));
  /** @param {string | null | undefined} value */
  const cell = (value) => h("td", {}, value === null ? h("em", { class: "muted" }, "NULL") : value);
  const rows = Object.keys({ ...before, ...after }).map((name) =>
    h("tr", { class: differing.has(name) && "changed" }, h("th", { scope: "row" }, name), cell(before?.[name]), cell(after?.[name])),
  );
  const headings = ["Column", "Before", "After"].map((label) => h("th", { scope: "col" }, label));
  return h("table", { class: "comparison" }, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows));
}

/** @param {string} connector @param {string} table @returns {View} */
export function liveTail(connector, table) {
  /** @type {Listed[]} The newest comes first. */
  let changes = [];
  /** @type {Listed | undefined} */
  let chosen;
  let [cursor, topic, problem, serial, skipped] = ["", "", "", 0, false];
  const follow = h("input", { type: "checkbox", checked: true, onchange: () => (chosen = undefined) });
  const body = h("div");

  /** @param {Listed} change @param {Listed} shown */
  function entry(change, shown) {
    // The list must stand still while it is read.
    const onclick = () => {
      [chosen, follow.checked] = [change, false];
      update();
    };
    const label = [h("time", {}, dateTime(change.time_ms).slice(-8)), badge(change.operation), h("code", {}, change.key), h("span", { class: "muted" }, changed(change).join(", "))];
    return h("button", { type: "button", "data-key": change.id, "aria-pressed": String(change === shown), onclick }, label);
  }

  function update() {
    const shown = chosen ?? changes[0];
    render(
      body,
      problem && notice("warn", problem),
      shown
        ? h(
            "div",
            { class: "pair", "data-key": "changes" },
            h("div", { class: "changes" }, changes.map((change) => entry(change, shown))),
            h("div", {}, comparison(shown), muted(`${dateTime(shown.time_ms)} in ${topic}, partition ${shown.partition}, offset ${shown.offset}`)),
          )
        : !problem && muted(topic ? `The end of ${topic} holds no change of this table.` : "Reading the topic…"),
      skipped && muted("Changes come faster than they are shown, so some are left out."),
    );
  }

  async function poll() {
    if (!isAdmin()) return void (problem = "Only an admin may see rows.");
    if (!follow.checked) return;
    try {
      /** @type {Page<Change>} */
      const page = await get(path`/connectors/${connector}/tables/${table}/tail?limit=${String(KEPT)}&cursor=${cursor}`);
      if (!follow.checked) return;
      changes = [...page.events.map((change) => ({ ...change, id: serial++ })).reverse(), ...changes].slice(0, KEPT);
      [cursor, topic, problem, skipped] = [page.cursor, page.topic, "", topic !== "" && page.skipped];
    } catch (error) {
      problem = messageOf(error);
    }
  }
  return { element: h("section", { class: "card" }, h("label", { class: "check" }, follow, "Follow"), body), update, poll };
}
